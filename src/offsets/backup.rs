//! A group's offsets from before each reset, as CSV files that either tool can import.

use std::io::Write;
use std::path::PathBuf;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::error::{Error, Result};
use crate::sql::DatabaseUrl;

const UNSAFE_IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

fn folder(state: Option<&DatabaseUrl>, cluster: &str, group: &str) -> Result<PathBuf> {
    let name = |text| utf8_percent_encode(text, UNSAFE_IN_A_PATH).to_string();
    Ok(crate::state::local_folder(state)?.join("offsets").join(name(cluster)).join(name(group)))
}

pub fn save(state: Option<&DatabaseUrl>, cluster: &str, group: &str, csv: &str) -> Result<PathBuf> {
    let folder = folder(state, cluster, group)?;
    let path = folder.join(jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S.%6fZ.csv").to_string());
    let write = || {
        std::fs::create_dir_all(&folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        file.write_all(csv.as_bytes()).and_then(|()| file.as_file().sync_all())?;
        file.persist_noclobber(&path).map_err(|failure| failure.error)
    };
    write().map_err(|error| Error::io("save the old offsets to", &path, error))?;
    Ok(path)
}

pub fn latest(state: Option<&DatabaseUrl>, cluster: &str, group: &str) -> Result<PathBuf> {
    let folder = folder(state, cluster, group)?;
    let files = std::fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path());
    files.filter(|path| path.extension().is_some_and(|extension| extension == "csv")).max().ok_or_else(|| {
        Error::refused(
            format!("no offsets of group {group} are saved in {}", folder.display()),
            "Run this where the reset was made, or pass its file with --from-file.",
        )
    })
}
