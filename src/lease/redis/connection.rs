//! One connection to one server: the socket, TLS, the login, and commands.
//!
//! The `redis` crate packs the commands and parses the replies. Its own connections are not used: they
//! load the system's certificates even when given others, and have one timeout for a lookup and all of a
//! name's addresses.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use redis::{Cmd, ErrorKind, FromRedisValue, Parser, RedisError};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivateKeyDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::config::{Address, Login, TlsFiles};
use crate::error::Error;
use crate::lease::secrets::crypto_provider;

/// For each connect, read and write.
const TIMEOUT: Duration = Duration::from_secs(2);

/// More than the largest pool.
const MAX_REPLY_BYTES: u64 = 64 << 20;

/// Why a server gave no useful answer.
pub enum Failure {
    /// It cannot be reached, or it has answered with an error.
    Server(RedisError),
    /// The cause is on this host, such as a file that cannot be read.
    Local(Error),
}

impl From<RedisError> for Failure {
    fn from(cause: RedisError) -> Self {
        Self::Server(cause)
    }
}

impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        Self::Server(cause.into())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Local(error)
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let cause = match self {
            Self::Local(error) => return write!(f, "{error}"),
            Self::Server(cause) => cause,
        };
        if cause.kind() == ErrorKind::AuthenticationFailed || cause.code() == Some("NOAUTH") {
            write!(f, "authentication failed; check the user and the password")
        } else if cause.is_timeout() {
            write!(f, "timed out after {} s", TIMEOUT.as_secs())
        } else if cause.to_string().contains("CertificateRequired") {
            write!(f, "it asks for a client certificate: set redis.cert_file and redis.key_file")
        } else {
            write!(f, "{cause}")
        }
    }
}

/// One socket of a server. A name may have several.
#[derive(Clone, PartialEq)]
pub enum Endpoint {
    Tcp { host: String, socket: SocketAddr },
    Unix(std::path::PathBuf),
}

impl Endpoint {
    /// Looks the address up, for as long as the system's resolver takes.
    pub fn all_of(address: &Address) -> io::Result<Vec<Self>> {
        match address {
            Address::Unix(path) => Ok(vec![Self::Unix(path.clone())]),
            Address::Tcp { host, port } => {
                let sockets = (host.as_str(), *port).to_socket_addrs()?;
                Ok(sockets.map(|socket| Self::Tcp { host: host.clone(), socket }).collect())
            }
        }
    }
}

trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

/// An open connection. After any error but a server's own error reply, it is of no more use.
pub struct Connection {
    pub endpoint: Endpoint,
    stream: Box<dyn Stream>,
    parser: Parser,
}

impl Connection {
    /// Connects, logs in and selects the database.
    pub fn open(endpoint: &Endpoint, login: &Login, tls: &TlsFiles) -> Result<Self, Failure> {
        let password = match &login.password_file {
            Some(file) => Some(file.text()?),
            None => login.password.clone(),
        };
        let stream = connect(endpoint, login.tls.then_some(tls))?;
        let mut connection = Self { endpoint: endpoint.clone(), stream, parser: Parser::new() };
        if let Some(password) = password {
            // A server that does not know AUTH repeats its arguments, so its words stay out of the error.
            connection.query::<()>(redis::cmd("AUTH").arg(&login.user).arg(password)).map_err(|cause| {
                if cause.is_io_error() { cause } else { (ErrorKind::AuthenticationFailed, "refused").into() }
            })?;
        }
        if login.database != 0 {
            connection.query::<()>(redis::cmd("SELECT").arg(login.database))?;
        }
        Ok(connection)
    }

    /// Sends a command and reads its reply.
    pub fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T, RedisError> {
        self.stream.write_all(&command.get_packed_command())?;
        self.stream.flush()?;
        let value = self.parser.parse_value((&mut self.stream).take(MAX_REPLY_BYTES))?;
        Ok(redis::from_redis_value(value.extract_error()?)?)
    }
}

fn connect(endpoint: &Endpoint, tls: Option<&TlsFiles>) -> Result<Box<dyn Stream>, Failure> {
    match endpoint {
        Endpoint::Unix(path) => {
            let stream = UnixStream::connect(path)?;
            stream.set_read_timeout(Some(TIMEOUT))?;
            stream.set_write_timeout(Some(TIMEOUT))?;
            Ok(Box::new(stream))
        }
        Endpoint::Tcp { host, socket } => {
            let stream = TcpStream::connect_timeout(socket, TIMEOUT)?;
            stream.set_read_timeout(Some(TIMEOUT))?;
            stream.set_write_timeout(Some(TIMEOUT))?;
            stream.set_nodelay(true)?;
            let Some(files) = tls else { return Ok(Box::new(stream)) };
            let name = ServerName::try_from(host.clone()).map_err(io::Error::other)?;
            let session = ClientConnection::new(tls_config(files)?.into(), name).map_err(io::Error::other)?;
            Ok(Box::new(StreamOwned::new(session, stream)))
        }
    }
}

fn tls_config(files: &TlsFiles) -> Result<ClientConfig, Failure> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &files.ca {
        Some(file) => file.certificates()?,
        // Those that cannot be read are left out.
        None => rustls_native_certs::load_native_certs().certs,
    });
    let builder = ClientConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_root_certificates(roots);
    let Some((certificate, key_file)) = &files.client else { return Ok(builder.with_no_client_auth()) };
    let key = PrivateKeyDer::from_pem_slice(key_file.text()?.as_bytes())
        .map_err(|_| key_file.unusable("it must hold a private key in PEM form, with no passphrase"))?;
    let config = builder.with_client_auth_cert(certificate.certificates()?, key);
    Ok(config.map_err(|cause| key_file.unusable(format!("it does not go with redis.cert_file: {cause}")))?)
}
