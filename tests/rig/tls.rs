//! Certificates for the tests' servers and clients.

use std::path::Path;
use std::process::Command;

use super::{chmod, run};

/// Makes `ca.pem` in `folder`, and signed by it `server.pem` and `client.pem`, each with its `.key`.
/// `server_name` is as in `DNS:localhost` or `IP:127.0.0.1`.
pub fn make_certificates(folder: &Path, server_name: &str) {
    let make = |name: &str, more: &str| {
        let arguments = format!(
            "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN={name} \
             -keyout {name}.key -out {name}.pem {more}"
        );
        run(Command::new("openssl").args(arguments.split_whitespace()).current_dir(folder));
        for extension in ["key", "pem"] {
            chmod(&folder.join(name).with_extension(extension), 0o644);
        }
    };
    let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE";
    make("ca", "");
    make("server", &format!("{signed} -addext subjectAltName={server_name}"));
    make("client", signed);
}
