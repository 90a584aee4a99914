//! The module `snowflake_native`: for Lua 5.3 and 5.4, what `lua/snowflake/ffi.lua` is for LuaJIT.

mod raw;

use mlua::UserDataRefMut;
use mlua::prelude::*;

use crate::error::{Result, error};
use crate::id::{self, Codec};
use crate::options::Options;
use crate::{Generator, Wait, os};
use raw::generator;

impl LuaUserData for Wait {}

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

#[mlua::lua_module(skip_memory_check)]
fn snowflake_native(lua: &Lua) -> LuaResult<LuaTable> {
    let module = &lua.create_table()?;
    module.set("abi", crate::ffi::sf_abi() as i32)?;
    for (name, function) in raw::FUNCTIONS {
        // SAFETY: each follows Lua's calling convention.
        module.set(name, unsafe { lua.create_c_function(function) }?)?;
    }

    export(lua, module, "create", |_, list: Vec<LuaString>| {
        let generator = Generator::new(&options(&list)?)?;
        let codec = *generator.codec();
        Ok((generator, codec))
    })?;
    export(lua, module, "start", |_, this| generator(&this)?.start().map(|()| true))?;
    export(lua, module, "ready", |_, (this, now)| generator(&this)?.ready(now).map(|()| true))?;
    export(lua, module, "stats", |_, (this, now, prometheus): (_, _, bool)| {
        generator(&this)?.stats(now).map(|stats| if prometheus { stats.metrics() } else { stats.lines() })
    })?;

    export(lua, module, "new_list", |lua, count| Ok(lua.create_table_with_capacity(count, 0)))?;
    export(lua, module, "new_wait", |_, ()| Ok(Wait::default()))?;
    export(lua, module, "pause", |_, ()| {
        os::nap();
        Ok(())
    })?;
    type Attempt = (LuaValue, UserDataRefMut<Wait>, Option<f64>, LuaTable, usize, usize, bool);
    export(lua, module, "attempt", |lua, (this, mut wait, now, list, filled, count, text): Attempt| {
        let mut ids = vec![0; count.saturating_sub(filled).min(4096)];
        let made = generator(&this)?.attempt(&mut ids, now, &mut wait)?;
        let format = text.then_some(generator(&this)?.codec().format);
        Ok(raw::append(lua, list, filled, &ids[..made], format).map(|()| filled + made))
    })?;

    export(lua, module, "new_codec", |_, (base, list): (Option<Codec>, Vec<LuaString>)| {
        base.unwrap_or_default().with(&options(&list)?, os::now_ms())
    })?;
    export(lua, module, "range", |_, (codec, from, to): (Codec, LuaString, LuaString)| {
        let (lowest, highest) = codec.range(&utf8("from", &from)?, &utf8("to", &to)?)?;
        Ok((codec.text(lowest), codec.text(highest)))
    })?;
    export(lua, module, "ordinal", |_, name: Option<LuaString>| {
        id::ordinal(&name.map_or_else(|| Ok(os::host_name()), |name| utf8("name", &name))?)
    })?;
    Ok(module.clone())
}
