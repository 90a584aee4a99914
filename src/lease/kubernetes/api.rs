//! Requests to the API server about the Leases of one namespace, and what its refusals mean.

use std::time::Duration;

use serde_json::Value;
use ureq::Agent;
use ureq::http::{HeaderValue, Method, Request, StatusCode};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::config::{Config, Namespace, check_name};
use crate::error::{Error, Result, error};
use crate::lease::secrets::crypto_provider;
use crate::os;

/// For each stage of a request. A lookup takes as long as the system's resolver does.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(15);

/// More than the largest pool.
const MAX_REPLY_BYTES: u64 = 128 << 20;

const MOUNT_CURE: &str = "In a pod, set automountServiceAccountToken: true";

/// An answer that is no failure.
pub enum Answer {
    Body(Vec<u8>),
    /// There is no Lease of that name.
    Missing,
    /// The Lease has been made, changed or deleted since it was read.
    Changed,
}

/// One process's connection to the API server.
pub struct Api<'a> {
    config: &'a Config,
    agent: Option<Agent>,
    /// The server's clock at its last answer, in Unix milliseconds.
    pub clock: u64,
}

impl<'a> Api<'a> {
    /// Not connected yet.
    pub fn new(config: &'a Config) -> Self {
        Self { config, agent: None, clock: 0 }
    }

    /// Closes the connection.
    pub fn disconnect(&mut self) {
        self.agent = None;
    }

    /// `rest` follows `/leases` in the URL.
    pub fn request(&mut self, method: Method, rest: &str, body: Option<&Value>) -> Result<Answer> {
        let namespace = self.namespace()?;
        let url =
            format!("{}/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases{rest}", self.config.url);
        let request = Request::builder()
            .method(method)
            .uri(url)
            .header("Authorization", self.authorization()?)
            .header("Accept", "application/json")
            .header("Content-Type", "application/json");

        // The agent is kept only while it works, so that the certificates are read again after a failure.
        let agent = self.agent.take().map_or_else(|| self.new_agent(), Ok)?;
        let exchange = || {
            let mut response = match body {
                Some(body) => agent.run(request.body(body.to_string())?)?,
                None => agent.run(request.body(())?)?,
            };
            let clock = server_clock(response.headers().get("Date"), os::now_ms());
            let body = response.body_mut().with_config().limit(MAX_REPLY_BYTES).read_to_vec()?;
            Ok((response.status(), clock, body))
        };
        let (status, clock, body) = exchange().map_err(explain_failure)?;
        (self.agent, self.clock) = (Some(agent), clock);
        if status.is_success() { Ok(Answer::Body(body)) } else { self.interpret(status, &body, &namespace) }
    }

    fn namespace(&self) -> Result<String> {
        match &self.config.namespace {
            Namespace::Named(name) => Ok(name.clone()),
            Namespace::OfPod(file) => {
                let cure =
                    |cause| error!(NotReady, "{cause}. {MOUNT_CURE}; elsewhere, set kubernetes.namespace");
                Ok(check_name(file.option, &file.text().map_err(cure)?)?.into())
            }
        }
    }

    /// The kubelet replaces the token before it expires, so each request reads it anew.
    fn authorization(&self) -> Result<HeaderValue> {
        let file = &self.config.token_file;
        let token = file.text().map_err(|cause| error!(NotReady, "{cause}. {MOUNT_CURE}"))?;
        let header = HeaderValue::try_from(format!("Bearer {token}")).ok().filter(|_| !token.is_empty());
        header.ok_or_else(|| file.unusable("it must hold a token, on one line"))
    }

    fn new_agent(&self) -> Result<Agent> {
        let mut roots = Vec::new();
        if self.config.url.starts_with("https:") {
            let found = self.config.ca_file.certificates();
            let found = found.map_err(|cause| error!(NotReady, "{cause}. {MOUNT_CURE}"))?;
            roots.extend(found.iter().map(|certificate| Certificate::from_der(certificate).to_owned()));
        }
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(crypto_provider())
            .root_certs(RootCerts::new_with_certs(&roots));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("snowflake/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            // The token goes to the API server and nowhere else.
            .proxy(None)
            .max_redirects(0)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_send_request(Some(TIMEOUT))
            .timeout_send_body(Some(TIMEOUT))
            .timeout_recv_response(Some(TIMEOUT))
            .timeout_recv_body(Some(TIMEOUT));
        Ok(config.build().into())
    }

    /// The meaning of a status other than success.
    fn interpret(&self, status: StatusCode, body: &[u8], namespace: &str) -> Result<Answer> {
        let details: Value = serde_json::from_slice(body).unwrap_or_default();
        let said = details["message"].as_str().unwrap_or("it gave no reason");
        match (status, details["details"]["kind"].as_str()) {
            (StatusCode::CONFLICT, _) => Ok(Answer::Changed),
            (StatusCode::NOT_FOUND, Some("leases")) => Ok(Answer::Missing),
            (StatusCode::NOT_FOUND, Some("namespaces")) => Err(error!(
                NotReady,
                "there is no namespace \"{namespace}\": create it, or correct kubernetes.namespace"
            )),
            (StatusCode::UNAUTHORIZED, _) => Err(error!(
                NotReady,
                "the token in {} is refused: it must be a service account's, of this cluster and not expired",
                self.config.token_file.path.display()
            )),
            // The cure comes first, because a long message is cut short.
            (StatusCode::FORBIDDEN, _) => Err(error!(
                NotReady,
                "bind the service account to a Role in namespace \"{namespace}\" that allows get, list, create \
                 and update on leases in coordination.k8s.io. The server says: {said}"
            )),
            _ => Err(error!(NotReady, "the server says {status}: {said}")),
        }
    }
}

fn explain_failure(cause: ureq::Error) -> Error {
    match cause {
        ureq::Error::Timeout(ureq::Timeout::Connect) => {
            error!(
                NotReady,
                "no connection in {} s; a NetworkPolicy may be in the way",
                CONNECT_TIMEOUT.as_secs()
            )
        }
        ureq::Error::Timeout(_) => error!(NotReady, "timed out after {} s", TIMEOUT.as_secs()),
        cause => error!(NotReady, "{cause}"),
    }
}

/// A Date header has whole seconds, so this is the millisecond of that second that is nearest to `now`.
fn server_clock(date: Option<&HeaderValue>, now: u64) -> u64 {
    let second = || {
        let time = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date?.as_bytes()).ok()?;
        u64::try_from(time.as_millisecond()).ok()
    };
    second().map_or(now, |start| now.clamp(start, start + 999))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_within_the_servers_second_is_taken_to_agree() {
        let (date, start) = (HeaderValue::from_static("Wed, 01 Jan 2020 00:00:00 GMT"), 1_577_836_800_000);
        let clocks = [start - 5000, start + 400, start + 5000].map(|now| server_clock(Some(&date), now));
        assert_eq!(clocks, [start, start + 400, start + 999]);
        assert_eq!(server_clock(Some(&HeaderValue::from_static("soon")), 7), 7);
    }
}
