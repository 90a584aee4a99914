std = "ngx_lua"
max_line_length = 110
exclude_files = { "target" }
