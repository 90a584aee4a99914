//! The module `snowflake_native`: for Lua 5.3 and 5.4, what `lua/snowflake/ffi.lua` is for LuaJIT.

use std::panic::{AssertUnwindSafe, catch_unwind};

use mlua::prelude::*;
use mlua::{AnyUserData, UserDataRef, UserDataRefMut, ffi};

use crate::error::{Result, error};
use crate::id::{self, Codec, Parts, time};
use crate::options::Options;
use crate::{Generator, Wait, os};

/// Owns a generator. Its address, as light userdata, is what the two fast functions take.
struct Owner(Box<Generator>);

impl LuaUserData for Owner {}
impl LuaUserData for Codec {}
impl LuaUserData for Wait {}

type This = UserDataRef<Owner>;

/// Adds a function whose failure is `nil, message, code`.
fn export<A: FromLuaMulti, R: IntoLuaMulti>(
    lua: &Lua,
    module: &LuaTable,
    name: &str,
    body: impl Fn(&Lua, A) -> Result<R> + 'static,
) -> LuaResult<()> {
    let function = lua.create_function(move |lua, arguments| match body(lua, arguments) {
        Ok(results) => results.into_lua_multi(lua),
        Err(error) => (LuaNil, error.message, error.status.code()).into_lua_multi(lua),
    });
    module.set(name, function?)
}

fn utf8(name: &str, text: &LuaString) -> Result<String> {
    Ok(text.to_str().map_err(|_| error!(InvalidArgument, "{name} is not UTF-8"))?.to_owned())
}

fn options(list: &[LuaString]) -> Result<Options> {
    let pair = |pair: &[LuaString]| {
        let name = utf8("an option's name", &pair[0])?;
        utf8(&name, &pair[1]).map(|value| (name, value))
    };
    list.chunks_exact(2).map(pair).collect()
}

fn decode(codec: &Codec, id: &LuaValue) -> Result<Parts> {
    let id = match id {
        LuaValue::String(text) => codec.parse(&text.as_bytes()),
        LuaValue::Integer(id) => codec.parse_integer(*id),
        LuaValue::Number(id) => codec.parse_float(*id),
        other => Err(error!(
            InvalidId,
            "invalid ID: expected a string or a 64-bit integer, got {}",
            other.type_name()
        )),
    };
    Ok(codec.layout.split(id?))
}

/// `try_text` and `try_int64`. They use Lua's own interface, since mlua's costs more than an ID.
unsafe extern "C-unwind" fn try_next<const TEXT: bool>(state: *mut ffi::lua_State) -> i32 {
    // SAFETY: the Lua side passes nothing, or an address from `create` whose owner it keeps alive. A memory
    // error in Lua jumps over this frame, which has nothing to drop.
    unsafe {
        let Some(generator) = ffi::lua_touserdata(state, 1).cast::<Generator>().as_ref() else { return 0 };
        let Ok(Some(id)) = catch_unwind(AssertUnwindSafe(|| generator.try_next(0))) else { return 0 };
        if TEXT {
            let mut text = [0; 20];
            let length = generator.codec().format.write(id, &mut text);
            ffi::lua_pushlstring(state, text.as_ptr().cast(), length);
        } else {
            ffi::lua_pushinteger(state, id as i64);
        }
        1
    }
}

#[mlua::lua_module(skip_memory_check)]
fn snowflake_native(lua: &Lua) -> LuaResult<LuaTable> {
    let module = &lua.create_table()?;
    module.set("abi", crate::ffi::sf_abi() as i32)?;
    // SAFETY: both follow Lua's calling convention.
    unsafe {
        module.set("try_text", lua.create_c_function(try_next::<true>)?)?;
        module.set("try_int64", lua.create_c_function(try_next::<false>)?)?;
    }
    export_generator(lua, module)?;
    export_codec(lua, module)?;
    Ok(module.clone())
}

fn export_generator(lua: &Lua, module: &LuaTable) -> LuaResult<()> {
    export(lua, module, "create", |_, list: Vec<LuaString>| {
        let generator = Box::new(Generator::new(&options(&list)?)?);
        let (address, codec) = (LuaLightUserData(&raw const *generator as *mut _), *generator.codec());
        Ok((Owner(generator), address, codec))
    })?;
    export(lua, module, "start", |_, this: This| this.0.start().map(|()| true))?;
    export(lua, module, "ready", |_, (this, now): (This, _)| this.0.ready(now).map(|()| true))?;
    export(lua, module, "stats", |_, (this, now, prometheus): (This, _, bool)| {
        this.0.stats(now).map(|stats| if prometheus { stats.metrics() } else { stats.lines() })
    })?;
    export(lua, module, "new_list", |lua, count| Ok(lua.create_table_with_capacity(count, 0)))?;
    export(lua, module, "new_wait", |_, ()| Ok(Wait::default()))?;
    export(lua, module, "pause", |_, _: AnyUserData| {
        os::nap();
        Ok(())
    })?;

    type Attempt = (This, UserDataRefMut<Wait>, Option<f64>, LuaTable, usize, usize, bool);
    export(lua, module, "attempt", |lua, (this, mut wait, now, list, filled, count, text): Attempt| {
        let mut ids = vec![0; count.saturating_sub(filled).min(4096)];
        let made = this.0.attempt(&mut ids, now, &mut wait)?;
        let mut bytes = [0; 20];
        let append = |(id, index): (&i64, usize)| match text {
            true => {
                let length = this.0.codec().format.write(*id as u64, &mut bytes);
                list.raw_seti(index, lua.create_string(&bytes[..length])?)
            }
            false => list.raw_seti(index, *id),
        };
        Ok(ids[..made].iter().zip(filled + 1..).try_for_each(append).map(|()| filled + made))
    })
}

fn export_codec(lua: &Lua, module: &LuaTable) -> LuaResult<()> {
    type Id = (UserDataRef<Codec>, LuaValue);
    export(lua, module, "new_codec", |_, (base, list): (Option<UserDataRef<Codec>>, Vec<LuaString>)| {
        base.as_deref().unwrap_or(&Codec::DEFAULT).with(&options(&list)?, os::now_ms())
    })?;
    export(lua, module, "parse", |_, (codec, id): Id| {
        decode(&codec, &id).map(|parts| (parts.unix_ms, parts.node, parts.sequence))
    })?;
    export(lua, module, "to_int64", |_, (codec, id): Id| Ok(decode(&codec, &id)?.id))?;
    export(lua, module, "to_string", |_, (codec, id): Id| Ok(codec.text(decode(&codec, &id)?.id as u64)))?;
    export(lua, module, "fields", |_, (codec, id): Id| {
        let Parts { id, unix_ms, node, datacenter, machine, worker, sequence } = decode(&codec, &id)?;
        let time = time::format(unix_ms as u64).to_string();
        Ok((codec.text(id as u64), time, unix_ms, node, datacenter, machine, worker, sequence))
    })?;
    export(lua, module, "range", |_, (codec, from, to): (UserDataRef<Codec>, LuaString, LuaString)| {
        let (lowest, highest) = codec.range(&utf8("from", &from)?, &utf8("to", &to)?)?;
        Ok((codec.text(lowest), codec.text(highest)))
    })?;
    export(lua, module, "ordinal", |_, name: Option<LuaString>| {
        id::ordinal(&name.map_or_else(|| Ok(os::host_name()), |name| utf8("name", &name))?)
    })
}
