//! `runner completions` and `runner man`, both made from the flags themselves.

use anyhow::Result;
use clap::{Command, CommandFactory};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};

use super::{Cli, Exit, console, help, markdown};

#[derive(clap::Args)]
pub struct CompletionsArgs {
    /// The shell to complete for
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
pub struct ManArgs {
    /// Print the manual's page on the commands instead
    #[arg(long, hide = true)]
    markdown: bool,
}

const DESCRIPTION: &str = "A scenario is a YAML file that names workloads, the variants to compare, and the counters, \
    probes and diagnostics to collect. runner measures the variants in shuffled rounds, saves a record, and renders \
    it through report plugins. Reports go to standard output; progress, warnings and errors to standard error.";

pub fn completions(args: &CompletionsArgs) -> Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "runner", &mut script);
    console::print(&String::from_utf8_lossy(&script))?;
    Ok(Exit::Done)
}

/// One page for all commands, so that installing it is one redirection.
pub fn man(args: &ManArgs) -> Result<Exit> {
    let mut runner = Cli::command().disable_help_subcommand(true);
    runner.build();
    if args.markdown {
        return console::print(&markdown::page(&runner)).map(|()| Exit::Done);
    }
    let mut page = Vec::new();
    let man = Man::new(runner.clone()).title("RUNNER").date("\"\"");
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    Roff::new().control("SH", ["DESCRIPTION"]).text([roman(DESCRIPTION)]).to_writer(&mut page)?;
    section("EXAMPLES", help::examples(""), &mut page)?;
    for command in runner.get_subcommands() {
        describe(command, command.get_name(), &mut page)?;
    }
    section("EXIT STATUS", help::EXIT_CODES, &mut page)?;
    section("ENVIRONMENT", help::VARIABLES, &mut page)?;
    console::print(&String::from_utf8_lossy(&page))?;
    Ok(Exit::Done)
}

/// `group` is the first word after `runner`, which has the examples.
fn describe(command: &Command, group: &str, page: &mut Vec<u8>) -> Result<()> {
    if command.has_subcommands() {
        return command.get_subcommands().try_for_each(|command| describe(command, group, page));
    }
    let title = command.get_bin_name().unwrap_or(group).to_uppercase();
    let about = command.get_about().map(ToString::to_string).unwrap_or_default();
    Roff::new().control("SH", [title.as_str()]).text([roman(about)]).to_writer(page)?;
    let (man, mut parts) = (Man::new(command.clone()), Vec::new());
    man.render_synopsis_section(&mut parts)?;
    man.render_options_section(&mut parts)?;
    section("EXAMPLES", help::examples(group), &mut parts)?;
    page.extend(String::from_utf8_lossy(&parts).replace("\n.SH ", "\n.SS ").bytes());
    Ok(())
}

fn section(title: &str, entries: &[(&str, &str)], page: &mut Vec<u8>) -> Result<()> {
    let mut roff = Roff::new();
    roff.control("SH", [title]);
    for (term, meaning) in entries {
        roff.control("TP", []).text([bold(*term)]).text([roman(*meaning)]);
    }
    Ok(roff.to_writer(page)?)
}
