//! Sorts database errors by their codes into what the caller can do about them.

use sqlx::mysql::MySqlDatabaseError;
use sqlx::sqlite::SqliteError;

use super::DatabaseUrl;
use crate::error::{Error, ErrorKind};

pub(crate) type SqlResult<T> = Result<T, SqlError>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fault {
    /// The connection is gone, and with it the answer.
    Connection,
    /// A deadlock, a timeout or a failover: the same work may succeed later.
    Passing,
    /// A unique index refused a row.
    Duplicate,
    /// Some value is at fault.
    Data,
    /// Either the statement's fault or one odd value's, as when no function takes these types.
    Typing,
    /// It would fail for every record: a missing right, table or column, or bad SQL.
    Setup,
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub(crate) struct SqlError {
    pub fault: Fault,
    pub message: String,
}

impl SqlError {
    pub fn new(fault: Fault, message: impl Into<String>) -> Self {
        Self { fault, message: message.into() }
    }

    pub fn may_pass(&self) -> bool {
        matches!(self.fault, Fault::Connection | Fault::Passing)
    }

    pub fn while_doing(self, action: &str, url: &DatabaseUrl) -> Error {
        let remedy = if self.may_pass() {
            "Check that the database is up, reachable and not locked, then run the same command again."
        } else {
            "Check the URL, the user's rights and the job's tables, columns and SQL, then run the same command again."
        };
        Error::new(ErrorKind::Database, format!("cannot {action} at {url}: {self}"), remedy)
    }
}

impl From<sqlx::Error> for SqlError {
    fn from(error: sqlx::Error) -> Self {
        let database = match &error {
            sqlx::Error::Database(database) => database,
            sqlx::Error::Io(cause) => return Self::new(Fault::Connection, cause.to_string()),
            sqlx::Error::Protocol(_) | sqlx::Error::WorkerCrashed => {
                return Self::new(Fault::Connection, error.to_string());
            }
            _ => return Self::new(Fault::Setup, error.to_string()),
        };
        let state = database.code().unwrap_or_default();
        let fault = if database.is_unique_violation() {
            Fault::Duplicate
        } else if let Some(mysql) = database.try_downcast_ref::<MySqlDatabaseError>() {
            mysql_fault(mysql.number()).unwrap_or_else(|| standard_fault(&state))
        } else if database.try_downcast_ref::<SqliteError>().is_some() {
            sqlite_fault(state.parse().unwrap_or_default())
        } else {
            standard_fault(&state)
        };
        Self::new(fault, database.message())
    }
}

/// By SQLSTATE.
fn standard_fault(state: &str) -> Fault {
    match state.as_bytes() {
        [b'0', b'8', ..] | [b'5', b'7', b'P', ..] | b"25P03" | b"53300" => Fault::Connection,
        // A server that has turned read-only is a former primary: only a new connection finds its successor.
        b"25006" => Fault::Connection,
        [b'4', b'0', ..] | b"55P03" | b"57014" => Fault::Passing,
        b"42883" | b"42804" | b"42725" | b"42846" | b"42P18" => Fault::Typing,
        // Syntax, rights and names; features, logins and transactions; the server's resources and state; MySQL's catch-all.
        [b'4', b'2', ..]
        | [b'0' | b'3' | b'F' | b'H' | b'X', ..]
        | [b'2', b'5' | b'8' | b'D', ..]
        | [b'5', b'3' | b'5' | b'8', ..]
        | [] => Fault::Setup,
        // Bad values, constraints, and whatever code a trigger or function chooses to raise.
        _ => Fault::Data,
    }
}

/// The errors whose SQLSTATE is the catch-all, or misleads.
fn mysql_fault(number: u16) -> Option<Fault> {
    match number {
        // Too many connections, shutting down, read-only, killed, idle too long.
        1040 | 1053 | 1290 | 1836 | 1927 | 4031 => Some(Fault::Connection),
        // Lock wait, interrupted, changed since read, statement timeouts.
        1205 | 1317 | 1020 | 1969 | 3024 => Some(Fault::Passing),
        // Truncated, not in the column's character set, no partition for it, not a value of the type, a CHECK.
        1265 | 1267 | 1270 | 1271 | 1300 | 1366 | 1411 | 1526 | 1977 | 3819 | 3854 | 3988 => Some(Fault::Data),
        // An ambiguous column, and a wrong number of columns.
        1052 | 1136 | 1241 => Some(Fault::Setup),
        _ => None,
    }
}

fn sqlite_fault(extended_code: i32) -> Fault {
    match extended_code & 0xff {
        // Busy, locked.
        5 | 6 => Fault::Passing,
        // Both a misspelt name and a function that dislikes its argument.
        1 => Fault::Typing,
        // Too big, constraint, wrong type.
        18..=20 => Fault::Data,
        _ => Fault::Setup,
    }
}
