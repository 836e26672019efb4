//! Sinks of your own, by the name that a job file gives as `type`.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::DeTable;

use super::Sink;
use crate::error::Result;

type Make = Arc<dyn Fn() -> Result<Arc<dyn Sink>> + Send + Sync>;
type Configure = Arc<dyn Fn(toml::Deserializer<'_>) -> Result<Make, toml::de::Error> + Send + Sync>;

/// The sinks that job files may name, beside the built-in ones.
#[derive(Clone, Default)]
pub struct Sinks(BTreeMap<String, Configure>);

/// A registered sink with one job's settings.
#[derive(Clone)]
pub(crate) struct Custom {
    pub name: String,
    /// The settings, without those that are named like credentials.
    pub identity: String,
    pub make: Make,
}

impl Sinks {
    /// Adds `type = "NAME"`. The other keys of `[sink]`, but for `order`, are read as `Settings` when the job is
    /// loaded, so that an error points at its line. `make` runs for `plan` too, so it must change nothing.
    pub fn with<Settings, S>(mut self, name: &str, make: impl Fn(Settings) -> Result<S> + Send + Sync + 'static) -> Self
    where
        Settings: DeserializeOwned + Clone + Send + Sync + 'static,
        S: Sink + 'static,
    {
        let make = Arc::new(make);
        let configure = move |keys: toml::Deserializer<'_>| {
            let (settings, make) = (Settings::deserialize(keys)?, make.clone());
            Ok(Arc::new(move || make(settings.clone()).map(|sink| Arc::new(sink) as Arc<dyn Sink>)) as Make)
        };
        self.0.insert(name.to_owned(), Arc::new(configure));
        self
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// `None` if no sink is registered under this name.
    pub(crate) fn configure(&self, name: &str, keys: Spanned<DeTable<'_>>) -> Option<Result<Custom, toml::de::Error>> {
        let configure = self.0.get(name)?;
        let mut settings = toml::Table::deserialize(toml::Deserializer::from(keys.clone())).unwrap_or_default();
        settings.retain(|key, _| !["password", "secret", "token"].iter().any(|word| key.contains(word)));
        Some(configure(keys.into()).map(|make| Custom { name: name.to_owned(), identity: settings.to_string(), make }))
    }
}

impl fmt::Debug for Custom {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.name)
    }
}
