//! Keeps `docs/cli.md` the same as `--help`.

use clap::{Command, CommandFactory};

use super::args::Cli;

fn section(command: &Command, name: &str, page: &mut String) {
    let help = command.clone().bin_name(name).disable_help_flag(true).disable_help_subcommand(true);
    // The exit codes stand once.
    let help = if name == "kreplay" { help } else { help.after_help(None) }.render_help().to_string();
    let lines: Vec<_> = help.lines().map(str::trim_end).collect();
    *page += &format!("\n## `{name}`\n\n```text\n{}\n```\n", lines.join("\n").trim_end());
    command.get_subcommands().for_each(|part| section(part, &format!("{name} {}", part.get_name()), page));
}

#[test]
fn the_command_reference_is_current() {
    const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/cli.md");
    let mut page =
        "# Command reference\n\nGenerated from `--help`. The options of `kreplay` itself go with every command.\n"
            .to_owned();
    section(&Cli::command(), "kreplay", &mut page);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PATH, &page).unwrap();
    }
    assert!(std::fs::read_to_string(PATH).unwrap() == page, "run UPDATE_DOCS=1 cargo test --release --lib reference");
}
