//! kreplay's binary against real servers. `tests/run` starts them; without them every test fails.

#[macro_use]
pub mod support;

mod backfill;
mod bad_input;
mod checks;
mod claims;
mod command_sink;
mod commands;
mod compliance;
mod computed;
mod examples;
mod faults;
mod file_sink;
mod full_speed;
mod guards;
mod http_sink;
mod incident;
mod kafka_sink;
mod limits;
mod manual;
mod offsets;
mod pace;
mod payloads;
mod reports;
mod resume;
mod rewrites;
mod secrets;
mod secure;
mod steering;
mod topics;
mod values;
mod verdict;
mod window;
mod window_loss;
mod workers;
