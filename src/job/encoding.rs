//! The formats of keys and values, and where their schemas come from.

use std::path::Path;
use std::sync::Arc;

use super::file::{self, Text};
use super::load::{Check, Fault, choice, read_text};
use crate::payload::{Encoding, Format, Registry, Schema, Schemas};

/// For the key, and for the value.
pub(super) fn check(file: &file::Source, base: &Path) -> Check<(Encoding, Encoding)> {
    let registry = file.schema_registry.as_ref().map(|section| registry(section, base)).transpose()?;
    let framed =
        file.framing.as_ref().map_or(Ok(false), |text| choice(text, &[("none", false), ("confluent", true)]))?;
    let encoding = |format: &Option<Text>, default, schema: &Option<Text>, message: &Option<Text>| {
        let chosen = format.as_ref().map_or(Ok(default), |text| choice(text, &Format::ALL))?;
        if let Some(stray) = message.as_ref().filter(|_| chosen != Format::Protobuf || schema.is_none()) {
            return Err(Fault::new(
                stray,
                "only a .proto file has messages to choose from",
                "Remove this, or name the file and its format.",
            ));
        }
        let schemas = match (format.as_ref().filter(|_| chosen.needs_schema()), schema, &registry) {
            (None, None, _) => None,
            (None, Some(path), _) => {
                return Err(Fault::new(
                    path,
                    format!("the format {} takes no schema", chosen.name()),
                    "Set the format to \"avro\" or \"protobuf\".",
                ));
            }
            (Some(_), Some(path), _) => {
                Some(Schemas::Local { schema: Arc::new(local(chosen, path, message.as_ref(), framed, base)?), framed })
            }
            (Some(_), None, Some(registry)) => Some(Schemas::Registry(registry.clone())),
            (Some(format), None, None) => {
                let remedy = "Set schema_registry = { url = \"...\" }, or name a file in `schema` or `key_schema`.";
                return Err(Fault::new(format, format!("{} cannot be read without its schema", chosen.name()), remedy));
            }
        };
        Ok(Encoding { format: chosen, schemas })
    };
    if let Some(stray) = file.framing.as_ref().filter(|_| file.schema.is_none() && file.key_schema.is_none()) {
        return Err(Fault::new(stray, "`framing` is only for a schema from a file", "Remove it."));
    }
    Ok((
        encoding(&file.key_format, Format::Text, &file.key_schema, &file.key_message)?,
        encoding(&file.format, Format::Json, &file.schema, &file.message)?,
    ))
}

fn registry(section: &file::Registry, base: &Path) -> Check<Arc<Registry>> {
    let mut url = super::web_url(&section.url, section.ca.as_ref(), base)?;
    if let Some(user) = &section.user {
        url.log_in(user.get_ref(), section.password.as_ref().map(|password| password.get_ref().as_str()));
    }
    Ok(Arc::new(Registry::new(url)))
}

fn local(format: Format, written: &Text, message: Option<&Text>, framed: bool, base: &Path) -> Check<Schema> {
    let path = base.join(written.get_ref());
    let text = read_text(&path).map_err(Fault::at(written))?;
    let schema = match format {
        Format::Avro => Schema::avro(&text),
        _ => Schema::protobuf(&path, text, message.map(|name| name.get_ref().as_str())),
    };
    match schema {
        Ok(Schema::Protobuf(schema)) if !framed && !schema.has_one_message() => Err(Fault::new(
            written,
            format!("{} does not hold exactly one message", path.display()),
            "Name the records' in `message` or `key_message`.",
        )),
        schema => schema.map_err(|why| {
            Fault::new(written, format!("cannot use {}: {why}", path.display()), "Correct the schema, or the format.")
        }),
    }
}
