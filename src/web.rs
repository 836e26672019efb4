//! HTTP clients and addresses, for the sink, the guards and the webhook.

use std::error::Error as _;
use std::fmt;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Certificate, Client, ClientBuilder, Url, redirect};

use crate::error::{Error, ErrorKind, Result};

/// What OpenSSL says of a certificate that it does not trust.
pub(crate) const UNTRUSTED: &str = "certificate verify failed";

/// An `http://` or `https://` URL. It prints as its scheme, host and port, since anything else may be a secret.
/// The certificates are its private CAs.
#[derive(Clone)]
pub(crate) struct WebUrl(pub Url, pub Vec<Certificate>);

impl WebUrl {
    pub fn parse(text: &str) -> Result<Self> {
        // A password with a slash parses as host, port and path, and would then be shown as those.
        let is_sound = |url: &Url| {
            matches!(url.scheme(), "http" | "https") && url.fragment().is_none() && !url.path().contains('@')
        };
        let remedy = "Write http://HOST:PORT/PATH or https://..., with any @ or # in it percent-encoded.";
        Url::parse(text.trim())
            .ok()
            .filter(is_sound)
            .map(|url| Self(url, Vec::new()))
            .ok_or_else(|| Error::job("this is not an HTTP URL", remedy))
    }

    /// Trusts these CAs in place of the system's.
    pub fn trust(&mut self, pem: &[u8]) -> Result<()> {
        let found = Certificate::from_pem_bundle(pem).ok().filter(|found| !found.is_empty());
        self.1 = found.ok_or_else(|| Error::job("this file holds no certificate", "Name the CA's PEM file."))?;
        Ok(())
    }

    pub fn log_in(&mut self, user: &str, password: Option<&str>) {
        let encoded = |text| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
        // Only a URL with no host would refuse.
        _ = self.0.set_username(&encoded(user)).and_then(|()| self.0.set_password(password.map(encoded).as_deref()));
    }

    /// A client that follows no redirect and repeats nothing.
    pub fn client(&self, timeout: Duration, adjust: impl FnOnce(ClientBuilder) -> ClientBuilder) -> Result<Client> {
        let mut client = Client::builder()
            .user_agent(concat!("kreplay/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .retry(reqwest::retry::never())
            .timeout(timeout)
            // Shorter, so that a request that was never sent is known to be so.
            .connect_timeout((timeout / 2).min(Duration::from_secs(5)))
            // Below any server's own limit: a request on a connection that is just closing would be in doubt.
            .pool_idle_timeout(Duration::from_secs(1));
        if self.0.host_str().is_some_and(|host| matches!(host, "localhost" | "[::1]") || host.starts_with("127.")) {
            client = client.no_proxy();
        }
        // Plain HTTP needs no certificate, so a machine without any is fine.
        if self.0.scheme() == "http" || !self.1.is_empty() {
            client = client.tls_certs_only(self.1.clone());
        }
        let unusable = |error| {
            Error::new(
                ErrorKind::Sink,
                format!("cannot start an HTTP client: {}", cause(error)),
                "Check this machine's CA certificates.",
            )
        };
        adjust(client).build().map_err(unusable)
    }

    /// With more segments after its path.
    pub fn join(&self, segments: &[&str]) -> Url {
        let mut url = self.0.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        url
    }
}

impl fmt::Display for WebUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0.origin().ascii_serialization())
    }
}

impl fmt::Debug for WebUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

/// The innermost cause, which names no URL.
pub(crate) fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    std::iter::successors(error.source(), |cause| (*cause).source())
        .last()
        .map_or_else(|| error.to_string(), ToString::to_string)
}

/// Whether a [`cause`] says that the server's certificate was refused, which no retry mends.
pub(crate) fn is_untrusted(cause: &str) -> bool {
    cause.contains(UNTRUSTED)
}
