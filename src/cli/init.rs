//! `init`.

use std::io::Write;
use std::path::Path;

use super::output::Output;
use crate::words::printable;
use crate::{Control, Error, Hints, Result};

pub async fn run(file: &Path, hints: &Hints, output: Output, control: &Control) -> Result<u8> {
    let draft = crate::draft(hints, control).await?;
    let json = serde_json::json!({ "file": file.to_string_lossy(), "text": draft.text, "to_do": draft.to_do });
    if file == Path::new("-") {
        draft.to_do.iter().for_each(|step| tracing::info!("{step}"));
        return output.result(&json, draft.text);
    }
    std::fs::File::create_new(file).and_then(|mut new| new.write_all(draft.text.as_bytes())).map_err(|error| {
        match error.kind() {
            std::io::ErrorKind::AlreadyExists => {
                Error::refused(format!("{} exists", file.display()), "Name another file, or - for standard output.")
            }
            _ => Error::io("write", file, error),
        }
    })?;
    let steps: String = draft.to_do.iter().map(|step| format!("  - {}\n", printable(step))).collect();
    output.result(&json, format!("Wrote {0}. Read it, then:\n{steps}  - kreplay plan {0}\n", file.display()))
}
