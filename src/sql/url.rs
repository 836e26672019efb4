//! A database's address, which shows itself only without its secrets.

use std::fmt;
use std::path::{Path, PathBuf};

use super::Engine;
use crate::error::{Error, Result};

/// A `postgres://`, `mysql://` or `sqlite://` URL. Printing it leaves out the user, password and options.
#[derive(Clone, PartialEq, Eq)]
pub struct DatabaseUrl {
    pub(crate) engine: Engine,
    address: Address,
}

#[derive(Clone, PartialEq, Eq)]
enum Address {
    Server(url::Url),
    File(PathBuf),
}

impl DatabaseUrl {
    /// Reads a URL. A relative SQLite path starts at `base`.
    pub fn parse(text: &str, base: &Path) -> Result<Self> {
        const FORMS: &str = "Write postgres://USER:PASSWORD@HOST:PORT/DATABASE, mysql://... or sqlite://PATH.";
        const ESCAPE: &str =
            "Percent-encode any of / ? # @ in the password (as %2F %3F %23 %40), and check host and port.";
        let (scheme, rest) = text.trim().split_once(':').unwrap_or_default();
        let engine = match scheme.to_ascii_lowercase().as_str() {
            "postgres" | "postgresql" => Engine::Postgres,
            "mysql" | "mariadb" => Engine::MySql,
            "sqlite" => Engine::Sqlite,
            "jdbc" => return Err(Error::job("the database URL is a JDBC URL", format!("Drop `jdbc:`. {FORMS}"))),
            _ => return Err(Error::job("the database URL is empty or of an unknown kind", FORMS)),
        };
        if engine == Engine::Sqlite {
            let path = rest.strip_prefix("//").unwrap_or(rest);
            let path = path.split('?').next().unwrap_or(path);
            let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy();
            if path.is_empty() || path == ":memory:" {
                return Err(Error::job("the SQLite URL names no file", FORMS));
            }
            return Self::sqlite(&base.join(&*path));
        }
        let url = url::Url::parse(text.trim())
            .map_err(|error| Error::job(format!("the database URL cannot be read: {error}"), ESCAPE))?;
        // A password with a slash parses as host, port and path, and would then be shown as those.
        let stray_at =
            url.path().contains('@') || url.query().is_some_and(|query| query.contains('@') && url.path().is_empty());
        if !url.has_authority() || stray_at || url.fragment().is_some() {
            return Err(Error::job("the database URL cannot be read", format!("{FORMS} {ESCAPE}")));
        }
        Ok(Self { engine, address: Address::Server(url) })
    }

    /// A SQLite file.
    pub fn sqlite(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path).map_err(|error| Error::io("find", path, error))?;
        Ok(Self { engine: Engine::Sqlite, address: Address::File(path) })
    }

    pub(crate) fn file(&self) -> Option<&Path> {
        match &self.address {
            Address::File(path) => Some(path),
            Address::Server(_) => None,
        }
    }

    /// The whole URL, if nothing in it could be a secret.
    pub(crate) fn without_secrets(&self) -> Option<String> {
        match &self.address {
            Address::Server(url) => (url.password().is_none() && url.query().is_none()).then(|| url.to_string()),
            Address::File(_) => Some(self.to_string()),
        }
    }

    /// The database's name, or its file's.
    pub(crate) fn database(&self) -> String {
        match &self.address {
            Address::Server(url) => url.path().trim_start_matches('/').to_owned(),
            Address::File(path) => path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        }
    }

    /// The whole URL, for the driver alone.
    pub(super) fn secret(&self) -> &str {
        match &self.address {
            Address::Server(url) => url.as_str(),
            Address::File(_) => "",
        }
    }
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.address {
            Address::File(path) => write!(out, "sqlite://{}", path.canonicalize().as_ref().unwrap_or(path).display()),
            Address::Server(url) => {
                write!(out, "{}://{}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPath])
            }
        }
    }
}

impl fmt::Debug for DatabaseUrl {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_a_password_is_shown() {
        for url in [
            "postgres://app:s3cret@db:5432/ledger",
            "postgres://db/ledger?password=s3cret",
            "mysql://app:12/s3cret@db/ledger",
            "mysql://app:12?s3cret@db/ledger",
            "mysql://app:s3cret#@db/ledger",
            "mysql:app:s3cret",
            "app:s3cret@tcp(db)/ledger",
            "jdbc:mysql://db/ledger?password=s3cret",
        ] {
            let shown = format!("{:?}", DatabaseUrl::parse(url, Path::new("")));
            assert!(!shown.contains("s3cret") && !shown.contains("app:12"), "{shown}");
        }
    }
}
