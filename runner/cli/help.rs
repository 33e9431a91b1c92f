//! What `--help` and the man page say besides the flags: examples, exit codes and variables.

/// For each command, a line to type and what it does. The empty name is `runner` itself.
const EXAMPLES: &[(&str, &[(&str, &str)])] = &[
    (
        "",
        &[
            ("runner bench 'gzip -1 -c corpus' 'zstd -1 -c corpus'", "Compare two commands"),
            ("runner example compare --out demo", "Start from a shipped scenario"),
            ("runner run demo/compare.yaml", "Run it"),
        ],
    ),
    (
        "run",
        &[
            ("runner run compress.yaml --set input=big.txt", "Run with another value for a param"),
            ("runner run compress.yaml --case '*level=9' --rounds 30", "Look closer at one case"),
            ("runner run gate.yaml --against main", "Build the merge base with a branch, and compare with it"),
            ("runner run gate.yaml --baseline results/main --strict", "Compare with an earlier run, as a gate"),
            ("runner run suite.yaml --on slurm --shards 8 --slurm-arg=--partition=bench", "Spread it over a cluster"),
            ("runner run suite.yaml --resume results/suite", "Finish a run that was cut short"),
        ],
    ),
    (
        "merge",
        &[
            ("runner run suite.yaml --shard 1/2 --out parts/1", "On each machine, run one shard"),
            ("runner merge parts/1 parts/2 --out results/suite", "Join them, and apply the checks"),
        ],
    ),
    (
        "bench",
        &[
            ("runner bench './old input' './new input' --precision 1%", "Go on until the change is known to 1%"),
            ("runner bench ./old ./new --order lockstep --until decided", "Find a small change on a noisy machine"),
            ("runner bench --against main --build make './app input'", "Compare the working tree with a branch"),
            ("runner bench 'gzip -c corpus' 'zstd -c corpus' -e page-faults", "Count an event too"),
            ("runner bench -L level 1,6,9 'gzip -{level} -c corpus'", "Compare the values of a parameter"),
            ("runner bench --shell 'sort big | uniq' 'sort -u big' -n pipe -n flag", "Use a shell, and name each"),
        ],
    ),
    (
        "profile",
        &[
            ("runner profile -- gzip -9 -c corpus", "See where a command computes and waits"),
            ("runner profile --pid 4711 --for 5s", "Observe a server that already runs, with its workers"),
            ("runner profile --pid 4711 -e page-faults --uprobe libc.so.6:fsync", "Count too, until Ctrl-C"),
        ],
    ),
    (
        "bisect",
        &[
            ("runner bisect app.yaml v1.2 main --explain", "Find the commit that made it slower, and say why"),
            ("runner bisect app.yaml v1.2 main --metric max-rss --min-change 10%", "Follow another metric"),
        ],
    ),
    ("validate", &[("runner validate scenarios/*.yaml", "Check every scenario in a folder")]),
    ("plan", &[("runner plan theirs.tar", "Read what a pack would do before you run it")]),
    ("pack", &[("runner pack compress.yaml -o compress.tar", "Make one file to send")]),
    (
        "report",
        &[
            ("runner report results/main --plugin html --output report.html", "Make a page to pass on"),
            ("runner report results/main --plugin my.wasm --option top=5", "Try a plugin of your own"),
        ],
    ),
    (
        "compare",
        &[
            ("runner compare old.txt new.txt", "Compare the output of `go test -bench`"),
            ("runner compare main=results/a pr=results/b --max-regression 5%", "Gate one record on another"),
        ],
    ),
    (
        "history",
        &[
            ("runner history results --max-regression 5%", "Fail while the latest level is 5% worse"),
            ("runner history nightly/*.txt --plugin html --output history.html", "Chart Go benchmarks"),
        ],
    ),
    (
        "symbolize",
        &[
            ("runner symbolize ./app 0x1210 0x1388", "Name two addresses"),
            ("runner symbolize --kernel ffffffff81000010 --json", "Name an address in the running kernel"),
        ],
    ),
    ("doctor", &[("runner doctor", "See what to mend before you measure")]),
    (
        "list",
        &[
            ("runner list --events 'sched:*'", "Find a tracepoint"),
            ("runner list libc.so.6 '*alloc'", "Find a place for a probe"),
        ],
    ),
    ("cache", &[("runner cache --clear", "Free the space that builds of revisions take")]),
    (
        "plugin",
        &[
            ("runner plugin new budget --lang rust", "Start a report of your own"),
            ("runner plugin new timings --kind parser --lang go", "Start a parser of your harness's output"),
        ],
    ),
    (
        "example",
        &[
            ("runner example", "List them"),
            ("runner example uprobe > uprobe.yaml", "Print one"),
            ("runner example compare --out demo", "Write one with the files that it needs"),
        ],
    ),
    ("schema", &[("runner schema scenario > scenario.schema.json", "Let an editor complete scenarios")]),
    (
        "completions",
        &[
            ("runner completions bash > ~/.local/share/bash-completion/completions/runner", "Install them for bash"),
            ("runner completions fish > ~/.config/fish/completions/runner.fish", "Install them for fish"),
        ],
    ),
    ("man", &[("runner man > ~/.local/share/man/man1/runner.1", "Install it for `man runner`")]),
];

pub const EXIT_CODES: &[(&str, &str)] = &[
    ("0", "Done"),
    ("1", "A check failed, or with --strict was inconclusive"),
    ("2", "The scenario, an input file or the usage is wrong"),
    ("3", "The run or a report failed: a workload, a hook, a service, the host or a plugin"),
    ("130", "A signal, such as SIGINT, SIGTERM or SIGHUP, ended the run"),
];

pub const VARIABLES: &[(&str, &str)] = &[
    ("TMPDIR", "Where scratch folders are made"),
    ("XDG_CACHE_HOME", "Where compiled plugins and the builds of revisions are kept, in place of ~/.cache"),
    ("RUNNER_CACHE_SIZE", "How much room those builds may take, in place of 10GiB"),
    ("NO_COLOR, CLICOLOR_FORCE", "Turn colours off, or on"),
    ("SUDO_UID, SUDO_GID", "Under sudo, whom commands run as and results belong to"),
    ("RUNNER_LOG", "What --verbose would log, by the name that starts each line: runner::probes=debug,libbpf=debug"),
    ("RUNNER_DEBUG_PATH", "More folders to search for separate debug files, with colons between them"),
    ("DEBUGINFOD_URLS", "Servers to fetch debug files from, with debuginfod-find"),
    ("RUNNER_UPROBE_LINK", "With perf-event, uprobes are attached as on an older kernel"),
];

pub fn examples(command: &str) -> &'static [(&'static str, &'static str)] {
    EXAMPLES.iter().find(|(name, _)| *name == command).map_or(&[], |(_, examples)| examples)
}

/// Ends each command's `--help` with its examples.
pub fn with_examples(runner: clap::Command) -> clap::Command {
    let heading = *runner.get_styles().get_header();
    let section = move |title: &str, lines: Vec<String>| format!("{heading}{title}:{heading:#}\n{}", lines.join("\n"));
    let of = move |name: &str| {
        section("Examples", examples(name).iter().map(|(line, what)| format!("  # {what}\n  {line}")).collect())
    };
    let codes = section("Exit codes", EXIT_CODES.iter().map(|(code, what)| format!("  {code:<4} {what}")).collect());
    runner.after_help(format!("{}\n\n{codes}", of(""))).mut_subcommands(|command| {
        let examples = of(command.get_name());
        command.after_help(examples)
    })
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::super::Cli;
    use super::*;

    #[test]
    fn every_command_has_an_example_and_every_example_parses() {
        for command in Cli::command().get_subcommands() {
            assert!(!examples(command.get_name()).is_empty(), "`{}` has no example", command.get_name());
        }
        for (line, _) in EXAMPLES.iter().flat_map(|(_, examples)| *examples) {
            let words = shlex::split(line.split(" > ").next().unwrap()).unwrap();
            if let Err(error) = Cli::try_parse_from(words) {
                panic!("{line}: {error}");
            }
        }
    }
}
