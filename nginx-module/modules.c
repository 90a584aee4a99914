/* The three lists that nginx reads from a dynamic module. With --add-dynamic-module, nginx writes this file
 * itself, from `config`. */

#include <stddef.h>

extern struct ngx_module_s ngx_http_snowflake_module;

struct ngx_module_s *ngx_modules[] = {&ngx_http_snowflake_module, NULL};

char *ngx_module_names[] = {"ngx_http_snowflake_module", NULL};

/* As in `config`. */
char *ngx_module_order[] = {"ngx_http_snowflake_module", "ngx_http_range_header_filter_module", NULL};
