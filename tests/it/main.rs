//! kreplay's binary against real servers. `tests/run` starts them; without them every test fails.

#[macro_use]
pub mod support;

mod bad_input;
mod checks;
mod claims;
mod command_sink;
mod commands;
mod compliance;
mod examples;
mod faults;
mod file_sink;
mod guards;
mod http_sink;
mod incident;
mod kafka_sink;
mod limits;
mod pace;
mod reports;
mod resume;
mod secrets;
mod steering;
mod values;
mod verdict;
mod window;
mod window_loss;
