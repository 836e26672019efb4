//! kreplay's binary against real servers. `tests/run` starts them; without them every test fails.

#[macro_use]
pub mod support;

mod bad_input;
mod claims;
mod commands;
mod examples;
mod faults;
mod file_sink;
mod incident;
mod limits;
mod pace;
mod resume;
mod values;
mod verdict;
mod window;
mod window_loss;
