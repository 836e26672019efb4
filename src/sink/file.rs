//! A file of lines. A resume cuts it back to the last checkpoint, so that it holds each record once.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::SystemTime;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Answer, Order, Outcome, Preferences, Sink};
use crate::error::{Error, Result};
use crate::job::{FileFormat, FileSpec, Job};
use crate::record::{Batch, envelope};

const TAIL_BYTES: u64 = 4_096;
/// Small enough to stay in the processor's cache.
const WRITE_BYTES: usize = 256 << 10;

pub struct FileSink {
    /// `None` is standard output.
    path: Option<PathBuf>,
    format: FileFormat,
    /// The path is a period's, so its directory may be one too.
    makes_folder: bool,
    batch: usize,
    output: OnceLock<Arc<Output>>,
}

struct Output {
    file: File,
    /// `None` for a pipe or a device, which cannot be cut back.
    mark: Option<Mutex<Mark>>,
}

/// Tells our file from another that has taken its place.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Mark {
    length: u64,
    tail_hash: u64,
    /// Where the file system says.
    created: Option<SystemTime>,
}

impl Mark {
    fn of(file: &File, length: u64) -> io::Result<Self> {
        let mut tail = vec![0; length.min(TAIL_BYTES) as usize];
        file.read_exact_at(&mut tail, length.saturating_sub(TAIL_BYTES))?;
        let created = file.metadata()?.created().ok();
        Ok(Self { length, tail_hash: xxh3_64(&tail), created })
    }
}

impl FileSink {
    pub fn new(job: &Job, spec: &FileSpec) -> Self {
        Self {
            path: spec.path.clone(),
            format: spec.format,
            makes_folder: spec.pattern.is_some(),
            batch: job.limit.batch.unwrap_or(20_000),
            output: OnceLock::new(),
        }
    }

    fn failure(&self, action: &str) -> impl Fn(io::Error) -> Error {
        move |error| Error::io(action, self.path.as_deref().unwrap_or(Path::new("standard output")), error)
    }

    async fn with_output(&self, work: impl FnOnce(&Output) -> io::Result<()> + Send + 'static) -> Result<()> {
        let output = self.output.get().cloned().ok_or_else(|| Error::internal("the file is not open"))?;
        tokio::task::spawn_blocking(move || work(&output)).await?.map_err(self.failure("write"))
    }

    fn open_file(&self, path: &Path, stored: Option<&str>) -> Result<Output> {
        if path.metadata().is_ok_and(|known| !known.is_file()) {
            return Ok(Output {
                file: OpenOptions::new().append(true).open(path).map_err(self.failure("open"))?,
                mark: None,
            });
        }
        if let Some(folder) = path.parent().filter(|_| self.makes_folder) {
            std::fs::create_dir_all(folder).map_err(self.failure("make the directory of"))?;
        }
        let stored: Option<Mark> = stored.and_then(|mark| serde_json::from_str(mark).ok());
        let not_ours = || {
            let remedy = "Put it back; or move away what is there, and start over with --fresh.";
            Error::refused(format!("{} is no longer the file that this run wrote", path.display()), remedy)
        };
        let file = match OpenOptions::new().read(true).append(true).create(stored.is_none()).open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && stored.is_some() => return Err(not_ours()),
            opened => opened.map_err(self.failure("open"))?,
        };
        if matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)) {
            return Err(Error::refused(
                format!("another run is writing {}", path.display()),
                "Choose another `sink.path`.",
            ));
        }
        let mark = Mark::of(&file, stored.as_ref().map_or(0, |mark| mark.length)).ok();
        let mark = mark.filter(|mark| stored.as_ref().is_none_or(|stored| stored == mark)).ok_or_else(not_ours)?;
        match stored {
            Some(_) => file.set_len(mark.length).map_err(self.failure("cut back"))?,
            None => refuse_to_overwrite(path)?,
        }
        // Without this a power cut could keep the checkpoint and lose the file's name.
        _ = path.parent().map(|folder| File::open(folder).and_then(|folder| folder.sync_all()));
        Ok(Output { file, mark: Some(Mutex::new(mark)) })
    }
}

fn refuse_to_overwrite(path: &Path) -> Result<()> {
    match path.metadata() {
        Ok(known) if known.is_dir() => {
            Err(Error::refused(format!("{} is a directory", path.display()), "Name a file in `sink.path`."))
        }
        Ok(known) if known.is_file() && known.len() > 0 => Err(Error::refused(
            format!("{} exists, and kreplay never overwrites a file", path.display()),
            "Move it away, or choose another `sink.path`.",
        )),
        Err(_) if path.parent().is_some_and(|folder| !folder.is_dir()) => Err(Error::refused(
            format!("the directory of {} does not exist", path.display()),
            "Create it, or correct `sink.path`.",
        )),
        _ => Ok(()),
    }
}

impl Output {
    fn append(&self, batch: &Batch, format: FileFormat) -> io::Result<()> {
        let written = write_lines(&self.file, batch, format);
        let Some(mark) = &self.mark else { return written.map(drop) };
        let mut mark = mark.lock().unwrap_or_else(PoisonError::into_inner);
        // A full disk must not leave half a line.
        let length = mark.length + written.inspect_err(|_| _ = self.file.set_len(mark.length))?;
        *mark = Mark::of(&self.file, length)?;
        Ok(())
    }
}

fn write_lines(mut file: &File, batch: &Batch, format: FileFormat) -> io::Result<u64> {
    let (mut lines, mut written) = (Vec::with_capacity(WRITE_BYTES * 2), 0);
    for (number, item) in (1..).zip(batch.items()) {
        match format {
            FileFormat::Envelope => envelope::write(&item.record(), &mut lines),
            FileFormat::Value => lines.extend_from_slice(item.record().value.unwrap_or_default()),
        }
        lines.push(b'\n');
        if lines.len() >= WRITE_BYTES || number == batch.len() {
            file.write_all(&lines)?;
            written += lines.len() as u64;
            lines.clear();
        }
    }
    Ok(written)
}

#[async_trait]
impl Sink for FileSink {
    fn preferences(&self) -> Preferences {
        Preferences {
            batch: self.batch,
            batch_bytes: 4 * WRITE_BYTES,
            deadline: None,
            order: Order::None,
            atomic: true,
            idempotent: true,
            ..Preferences::default()
        }
    }

    async fn check(&self, resuming: bool) -> Result<()> {
        self.path
            .as_deref()
            .filter(|path| !resuming && (!self.makes_folder || path.exists()))
            .map_or(Ok(()), refuse_to_overwrite)
    }

    async fn open(&self, mark: Option<&str>) -> Result<()> {
        let output = match &self.path {
            Some(path) => self.open_file(path, mark)?,
            // Its own handle, past the line buffer of the standard library's.
            None => Output {
                file: io::stdout().as_fd().try_clone_to_owned().map_err(self.failure("open"))?.into(),
                mark: None,
            },
        };
        self.output.get_or_init(|| Arc::new(output));
        Ok(())
    }

    async fn deliver(&self, batch: &Batch) -> Result<Answer> {
        let (batch, format) = (batch.clone(), self.format);
        self.with_output(move |output| output.append(&batch, format)).await.map(|()| Answer::All(Outcome::Applied))
    }

    fn mark(&self) -> Option<String> {
        serde_json::to_string(&*self.output.get()?.mark.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner)).ok()
    }

    async fn sync(&self) -> Result<()> {
        self.with_output(|output| if output.mark.is_some() { output.file.sync_data() } else { Ok(()) }).await
    }
}
