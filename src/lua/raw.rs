//! The calls that are made once an ID. They use Lua's own stack, since mlua's costs several times their work.
//!
//! Only `lua/snowflake/` calls them, with values that this module made. None can panic, and a memory error
//! in Lua, which jumps over these frames, at worst leaks a message.

use std::ffi::CStr;

use mlua::ffi::{self, lua_State};
use mlua::prelude::*;

use crate::Generator;
use crate::error::{Result, error};
use crate::id::{Codec, Format, Parts, time};

pub const FUNCTIONS: [(&str, ffi::lua_CFunction); 6] = [
    ("try_text", try_next::<true>),
    ("try_int64", try_next::<false>),
    ("parse", parse),
    ("fields", fields),
    ("to_string", convert::<true>),
    ("to_int64", convert::<false>),
];

/// A codec is plain data, so a userdata holds just its bytes.
impl IntoLua for Codec {
    fn into_lua(self, lua: &Lua) -> LuaResult<LuaValue> {
        // SAFETY: Lua aligns userdata for any scalar.
        unsafe {
            lua.exec_raw((), |state| {
                ffi::lua_newuserdata(state, size_of::<Self>()).cast::<Self>().write(self)
            })
        }
    }
}

impl FromLua for Codec {
    fn from_lua(value: LuaValue, _: &Lua) -> LuaResult<Self> {
        // SAFETY: it comes from `into_lua`.
        unsafe { value.to_pointer().cast::<Self>().as_ref() }.copied().ok_or(LuaError::UserDataTypeMismatch)
    }
}

/// What a generator's userdata holds. Other finalizers can still reach it after its own has emptied it.
type Cell = Option<Box<Generator>>;

impl IntoLua for Generator {
    fn into_lua(self, lua: &Lua) -> LuaResult<LuaValue> {
        let push = |state| {
            // SAFETY: the stack has room, and Lua aligns userdata for any scalar.
            unsafe {
                ffi::lua_newuserdata(state, size_of::<Cell>()).cast::<Cell>().write(Some(Box::new(self)));
                ffi::lua_createtable(state, 0, 1);
                ffi::lua_pushcfunction(state, finalize);
                ffi::lua_setfield(state, -2, c"__gc".as_ptr());
                ffi::lua_setmetatable(state, -2);
            }
        };
        // SAFETY: `push` leaves one value.
        unsafe { lua.exec_raw((), push) }
    }
}

extern "C-unwind" fn finalize(state: *mut lua_State) -> i32 {
    // SAFETY: Lua passes the userdata.
    drop(unsafe { ffi::lua_touserdata(state, 1).cast::<Cell>().as_mut() }.and_then(Option::take));
    0
}

pub fn generator(handle: &LuaValue) -> Result<&Generator> {
    // SAFETY: it comes from `into_lua`, and `handle` keeps it alive.
    let cell = unsafe { handle.to_pointer().cast::<Cell>().as_ref() };
    cell.and_then(Option::as_deref).ok_or_else(|| error!(InvalidArgument, "generator is freed"))
}

/// The stack of a running call, which has room for twenty values.
#[derive(Clone, Copy)]
struct Stack(*mut lua_State);

impl Stack {
    fn push_text(self, text: &[u8]) {
        // SAFETY: the stack has room, and Lua copies the text.
        unsafe { ffi::lua_pushlstring(self.0, text.as_ptr().cast(), text.len()) };
    }

    fn push_integers(self, integers: &[i64]) {
        // SAFETY: the stack has room.
        integers.iter().for_each(|&integer| unsafe { ffi::lua_pushinteger(self.0, integer) });
    }

    #[inline]
    fn push_id(self, id: i64, format: Option<Format>) {
        let mut text = [0; 20];
        match format.map(|format| format.write(id as u64, &mut text)) {
            Some(length) => self.push_text(&text[..length]),
            None => self.push_integers(&[id]),
        }
    }

    /// The second argument, as an ID.
    fn read_id(self, codec: &Codec) -> Result<u64> {
        // SAFETY: each value is read as the type that it has, and a string lives while it is on the stack.
        unsafe {
            match ffi::lua_type(self.0, 2) {
                ffi::LUA_TSTRING => {
                    let mut length = 0;
                    let text = ffi::lua_tolstring(self.0, 2, &mut length);
                    codec.parse(std::slice::from_raw_parts(text.cast(), length))
                }
                ffi::LUA_TNUMBER if ffi::lua_isinteger(self.0, 2) != 0 => {
                    codec.parse_integer(ffi::lua_tointeger(self.0, 2))
                }
                ffi::LUA_TNUMBER => codec.parse_float(ffi::lua_tonumber(self.0, 2)),
                other => {
                    let kind = CStr::from_ptr(ffi::lua_typename(self.0, other)).to_string_lossy();
                    Err(error!(InvalidId, "invalid ID: expected a string or a 64-bit integer, got {kind}"))
                }
            }
        }
    }

    /// Decodes the arguments `codec, id`. `push` gives the number of results.
    fn decode(self, push: impl FnOnce(Format, Parts) -> i32) -> i32 {
        // SAFETY: it comes from `into_lua`.
        let Some(codec) = (unsafe { ffi::lua_touserdata(self.0, 1).cast::<Codec>().as_ref() }) else {
            return 0;
        };
        match self.read_id(codec) {
            Ok(id) => push(codec.format, codec.layout.split(id)),
            Err(error) => {
                // SAFETY: the stack has room.
                unsafe { ffi::lua_pushnil(self.0) };
                self.push_text(error.message.as_bytes());
                self.push_text(error.status.code().as_bytes());
                3
            }
        }
    }
}

extern "C-unwind" fn try_next<const TEXT: bool>(state: *mut lua_State) -> i32 {
    // SAFETY: it is nil, or comes from `into_lua`.
    let Some(Some(generator)) = (unsafe { ffi::lua_touserdata(state, 1).cast::<Cell>().as_ref() }) else {
        return 0;
    };
    let Some(id) = generator.try_next(0) else { return 0 };
    Stack(state).push_id(id as i64, TEXT.then_some(generator.codec().format));
    1
}

extern "C-unwind" fn convert<const TEXT: bool>(state: *mut lua_State) -> i32 {
    Stack(state).decode(|format, parts| {
        Stack(state).push_id(parts.id, TEXT.then_some(format));
        1
    })
}

extern "C-unwind" fn parse(state: *mut lua_State) -> i32 {
    Stack(state).decode(|_, parts| {
        Stack(state).push_integers(&[parts.unix_ms, parts.node.into(), parts.sequence.into()]);
        3
    })
}

extern "C-unwind" fn fields(state: *mut lua_State) -> i32 {
    let stack = Stack(state);
    stack.decode(|format, Parts { id, unix_ms, node, datacenter, machine, worker, sequence }| {
        stack.push_id(id, Some(format));
        stack.push_text(time::format(unix_ms as u64).as_bytes());
        stack.push_integers(&[unix_ms]);
        stack.push_integers(&[node, datacenter, machine, worker, sequence].map(i64::from));
        8
    })
}

/// Puts `ids` into `list`, after the first `filled` places.
pub fn append(
    lua: &Lua,
    list: LuaTable,
    filled: usize,
    ids: &[i64],
    format: Option<Format>,
) -> LuaResult<()> {
    let fill = |state| {
        for (&id, index) in ids.iter().zip(filled as i64 + 1..) {
            Stack(state).push_id(id, format);
            // SAFETY: the list is just below the value.
            unsafe { ffi::lua_rawseti(state, -2, index) };
        }
    };
    // SAFETY: `fill` leaves the stack as it finds it.
    unsafe { lua.exec_raw(list, fill) }
}
