//! The files of a state database on SQLite. They are for their owner's eyes only: set-aside records are business data.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;

use crate::error::{Error, ErrorKind, Result};
use crate::sql::DatabaseUrl;

/// `state.db` in the user's state directory.
pub fn default_url() -> Result<DatabaseUrl> {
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

/// The folder of the state database if that is a file, and else of the default one.
pub fn local_folder(url: Option<&DatabaseUrl>) -> Result<PathBuf> {
    let url = url.filter(|url| url.file().is_some()).cloned().map_or_else(default_url, Ok)?;
    Ok(url.file().and_then(Path::parent).unwrap_or(Path::new("")).to_owned())
}

/// Creates the file if it is one, and holds a lock for migrating it: sqlx takes none on SQLite.
pub async fn prepare(url: &DatabaseUrl) -> Result<Option<File>> {
    let Some(path) = url.file() else { return Ok(None) };
    create_folder(path.parent().unwrap_or(path))?;
    // Closing any handle on the file would drop SQLite's locks, so it is opened only if it is new.
    if !path.exists() {
        private_file(path)?;
    }
    let turn = lock_file(path, "migrations")?;
    Ok(tokio::task::spawn_blocking(move || turn.lock().map(|()| turn)).await?.ok())
}

/// A file beside the database, to be locked.
pub fn lock_file(database: &Path, name: &str) -> Result<File> {
    let mut folder = database.canonicalize().unwrap_or_else(|_| database.to_owned()).into_os_string();
    folder.push("-locks");
    create_folder(Path::new(&folder))?;
    private_file(&Path::new(&folder).join(name))
}

fn create_folder(folder: &Path) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(|error| Error::io("create", folder, error))
}

fn private_file(path: &Path) -> Result<File> {
    let opened = File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path);
    opened.map_err(|error| Error::io("open", path, error))
}
