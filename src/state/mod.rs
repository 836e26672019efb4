//! The state database: runs, what became of their records, and who holds each job's lease.

mod journal;
mod lease;
mod runs;

use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use sqlx::migrate::MigrateError;

pub(crate) use self::journal::{Journal, News, SetAside, Settled};
pub(crate) use self::lease::Lease;
pub(crate) use self::runs::{Frozen, Identity, StoredRun};
pub use self::runs::{RunSummary, Status};
use crate::error::{Error, ErrorKind, Result};
use crate::sql::{Access, DatabaseUrl, Session, Sql, SqlError};

pub(crate) struct State {
    session: Session,
    path: PathBuf,
}

/// `state.db` in the user's state directory.
fn default_url() -> Result<DatabaseUrl> {
    let no_home = |_| {
        Error::new(
            ErrorKind::State,
            "this user has no home directory for the state database",
            "Pass --state sqlite://PATH.",
        )
    };
    let home = etcetera::choose_base_strategy().map_err(no_home)?;
    DatabaseUrl::sqlite(&home.state_dir().unwrap_or_else(|| home.data_dir()).join("kreplay/state.db"))
}

impl State {
    /// Touches nothing yet.
    pub fn at(url: Option<&DatabaseUrl>) -> Result<Self> {
        let url = url.cloned().map_or_else(default_url, Ok)?;
        let not_built =
            || Error::job("a state database on PostgreSQL or MySQL is not built yet", "Pass --state sqlite://PATH.");
        Ok(Self { path: url.file().ok_or_else(not_built)?.to_owned(), session: Session::new(&url, Access::State) })
    }

    pub fn url(&self) -> &DatabaseUrl {
        &self.session.url
    }

    /// Opens the database if it is there, and says whether it is.
    pub async fn open_existing(&mut self) -> Result<bool> {
        let exists = self.path.exists();
        if exists {
            self.open().await?;
        }
        Ok(exists)
    }

    /// Creates it if need be, for its owner's eyes only: set-aside records are business data.
    pub async fn open(&mut self) -> Result<()> {
        create_folder(self.path.parent().unwrap_or(&self.path))?;
        // Closing any handle on the file would drop SQLite's locks, so it is opened only if it is new.
        if !self.path.exists() {
            private_file(&self.path)?;
        }
        // sqlx does not lock SQLite for migrations, and two jobs may start together.
        let turn = self.lock_file("migrations")?;
        let _turn = tokio::task::spawn_blocking(move || turn.lock().map(|()| turn)).await?;
        let mut migrator = sqlx::migrate!("migrations/sqlite/state");
        migrator.dangerous_set_table_name("kreplay_migrations");
        self.session.migrate(&migrator).await.map_err(self.failure())?.map_err(|error| {
            let remedy = match error {
                MigrateError::VersionMissing(_) => "A newer kreplay wrote it. Upgrade, or name another with --state.",
                _ => "Check the file, or name another with --state.",
            };
            Error::new(ErrorKind::State, format!("cannot open the state database {}: {error}", self.url()), remedy)
        })
    }

    fn lock_file(&self, name: &str) -> Result<File> {
        let mut folder = self.path.canonicalize().unwrap_or_else(|_| self.path.clone()).into_os_string();
        folder.push("-locks");
        create_folder(Path::new(&folder))?;
        private_file(&Path::new(&folder).join(name))
    }

    fn failure(&self) -> impl Fn(SqlError) -> Error + use<> {
        let url = self.url().clone();
        move |error| {
            let remedy = "Check that file and the free space on its disk, then run the same command again.";
            Error::new(ErrorKind::State, format!("the state database {url} failed: {error}"), remedy)
        }
    }

    fn damaged(&self, what: impl std::fmt::Display) -> Error {
        Error::new(
            ErrorKind::State,
            format!("the state database {} is damaged: {what}", self.url()),
            "Name another with --state.",
        )
    }

    async fn write(&mut self, sql: Sql) -> Result<()> {
        self.session.write(sql).await.map_err(self.failure())
    }
}

fn create_folder(folder: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(|error| Error::io("create", folder, error))
}

fn private_file(path: &Path) -> Result<File> {
    let opened = File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path);
    opened.map_err(|error| Error::io("open", path, error))
}

fn to_json(value: &impl serde::Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(Error::internal)
}
