# shellcheck shell=sh disable=SC2154 # nginx's configure sources this file
# Adds the rule for the archive that `config` links. Only cargo knows whether that is up to date.

cat >> "$NGX_MAKEFILE" << END

CARGO = cargo

$NGX_OBJS/ngx_http_snowflake_module.so: $snowflake_archive

.PHONY: $snowflake_archive
$snowflake_archive:
	NGINX_SOURCE_DIR="$PWD" NGINX_BUILD_DIR="$(cd "$NGX_OBJS" && pwd)" \$(CARGO) build --release --locked \\
		--manifest-path "$ngx_addon_dir/Cargo.toml" --target-dir $NGX_OBJS/snowflake

END
