std = "ngx_lua"
max_line_length = 110
exclude_files = { "target" }

files["src/lease/pool.lua"] = { std = "lua51", read_globals = { "ARGV", "KEYS", "cjson", "redis" } }
