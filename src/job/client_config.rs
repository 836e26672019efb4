//! A `client.properties` of Kafka's Java tools or of librdkafka, as librdkafka's settings. Only how to connect is taken.

use std::path::Path;

use indexmap::IndexMap;
use java_properties::PropertiesIter;
use regex_lite::Regex;

use super::keystore::{Store, pem_parts};
use super::load::read_text;
use super::properties::Properties;
use crate::error::{Error, Result};

const CONNECTION: [&str; 9] = [
    "security.",
    "sasl.",
    "ssl.",
    "https.",
    "enable.ssl.",
    "enable.sasl.",
    "client.",
    "broker.address.",
    "socket.connection.",
];
/// Both clients have these, with values that only one of them understands.
const NOT_SHARED: [&str; 2] = ["ssl.cipher.suites", "sasl.oauthbearer.assertion.claim.exp.seconds"];

type Settings = IndexMap<String, String>;

impl Properties {
    pub fn from_file(path: &Path) -> Result<Self> {
        let blame = |error: Error| Error { cause: format!("{}: {error}", path.display()), ..error };
        let (text, mut settings) = (read_text(path)?, Settings::new());
        // The parser's own message may quote a password.
        PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8)
            .read_into(|name, value| _ = settings.insert(name, value.trim().to_owned()))
            .map_err(|error| {
                blame(Error::job(
                    format!("line {} cannot be read", error.line_number().unwrap_or(0)),
                    "Write NAME=VALUE, and double any backslash.",
                ))
            })?;
        let folder = path.parent().unwrap_or(Path::new(""));
        translate_login(&mut settings).and_then(|()| translate_tls(&mut settings, folder)).map_err(blame)?;

        let mut properties = Self::default();
        for (name, value) in settings {
            if Self::is_reserved(&name) {
                properties.overridden.push(name);
            } else if CONNECTION.iter().any(|start| name.starts_with(start))
                && !NOT_SHARED.contains(&name.as_str())
                && Self::is_known(&name)
            {
                properties.add(name, &value.into()).map_err(blame)?;
            }
        }
        Ok(properties)
    }
}

/// The options of a JAAS line.
fn jaas_options(line: &str) -> Result<Settings> {
    let option = Regex::new(r#"([\w.]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;]+))"#)
        .map_err(Error::internal)?;
    let escape = Regex::new(r"\\(.)").map_err(Error::internal)?;
    let pair = |found: regex_lite::Captures<'_>| {
        Some((
            found[1].to_owned(),
            escape.replace_all(found.iter().skip(2).flatten().next()?.as_str(), "$1").into_owned(),
        ))
    };
    Ok(option.captures_iter(line).filter_map(pair).collect())
}

fn translate_login(settings: &mut Settings) -> Result<()> {
    let uses_sasl =
        settings.get("security.protocol").is_some_and(|protocol| protocol.to_uppercase().starts_with("SASL"));
    let mechanism = settings.get("sasl.mechanism").or(settings.get("sasl.mechanisms")).map_or("GSSAPI", String::as_str);
    if uses_sasl && !["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"].contains(&mechanism) {
        return Err(Error::job(
            format!("kreplay cannot log in with {mechanism}"),
            "Set sasl.mechanism to PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER, or use mutual TLS.",
        ));
    }
    let line = settings.shift_remove("sasl.jaas.config").unwrap_or_default();
    let mut extensions = Vec::new();
    for (name, value) in jaas_options(&line)?.into_iter().chain(settings.clone()) {
        let ours = match name.as_str() {
            "username" => "sasl.username",
            "password" => "sasl.password",
            "clientId" | "oauth.client.id" | "sasl.oauthbearer.client.credentials.client.id" => {
                "sasl.oauthbearer.client.id"
            }
            "clientSecret" | "oauth.client.secret" | "sasl.oauthbearer.client.credentials.client.secret" => {
                "sasl.oauthbearer.client.secret"
            }
            "scope" | "oauth.scope" => "sasl.oauthbearer.scope",
            "oauth.token.endpoint.uri" => "sasl.oauthbearer.token.endpoint.url",
            _ => {
                extensions.extend(name.strip_prefix("extension_").map(|name| format!("{name}={value}")));
                continue;
            }
        };
        settings.insert(ours.into(), value);
    }
    settings.extend((!extensions.is_empty()).then(|| ("sasl.oauthbearer.extensions".into(), extensions.join(","))));
    if settings.contains_key("sasl.oauthbearer.token.endpoint.url") {
        settings.insert("sasl.oauthbearer.method".into(), "oidc".into());
    }
    Ok(())
}

fn translate_tls(settings: &mut Settings, folder: &Path) -> Result<()> {
    let key_password = settings.get("ssl.key.password").cloned();
    let mut take = |name: &str| settings.shift_remove(name).filter(|value| !value.is_empty());
    let mut store = |kind: &str, inline: &[&str]| -> Result<Store> {
        let (location, password) = (take(&format!("ssl.{kind}.location")), take(&format!("ssl.{kind}.password")));
        let inline: String = inline.iter().filter_map(|part| take(&format!("ssl.{kind}.{part}"))).collect();
        match location {
            // Java starts a relative path at the working directory, and a job at the file.
            Some(path) => Store::read(
                Some(folder.join(&path)).filter(|beside| beside.exists()).as_deref().unwrap_or(Path::new(&path)),
                password.as_deref(),
                key_password.as_deref(),
            ),
            None => pem_parts(inline.as_bytes()).map_err(|why| {
                Error::job(format!("the PEM text of ssl.{kind} cannot be read: {why}"), "Paste it again, whole.")
            }),
        }
    };
    let (trusted, own) = (store("truststore", &["certificates"])?, store("keystore", &["key", "certificate.chain"])?);
    let texts =
        [("ssl.ca.pem", trusted.all_certificates()), ("ssl.key.pem", own.key), ("ssl.certificate.pem", own.chain)];
    settings.extend(texts.into_iter().filter(|(_, text)| !text.is_empty()).map(|(name, text)| (name.into(), text)));
    if let Some(algorithm) =
        settings.get_mut("ssl.endpoint.identification.algorithm").filter(|algorithm| algorithm.is_empty())
    {
        *algorithm = "none".into();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jaas_line_keeps_every_character_of_its_password() {
        let options =
            jaas_options(r#"o.a.k.PlainLoginModule required username = 'a b' password="p\"; x=\\y" scope=read;"#)
                .unwrap();
        assert_eq!(options.values().collect::<Vec<_>>(), ["a b", r#"p"; x=\y"#, "read"]);
    }
}
