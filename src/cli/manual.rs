//! Help text, man pages and shell completions, all made from the definitions of the commands.

use std::fmt::Write;
use std::path::Path;
use std::{fs, io};

use clap::builder::PossibleValuesParser;
use clap::{Arg, Command, CommandFactory};
use clap_complete::Shell;
use roff::{Inline, Roff, bold, italic, roman};

use super::options::{self, GROUPS, Spec};
use super::{fuse_dfs, helper};

/// The id of `-o` in the commands that mount.
const OPTION_LISTS: &str = "options";

const ENVIRONMENT: [(&str, &str); 5] = [
    ("HADOOP_CONF_DIR", "Hadoop's configuration directory."),
    ("HADOOP_USER_NAME", "Who to be, without Kerberos."),
    ("HADOOP_TOKEN_FILE_LOCATION", "A file of delegation tokens."),
    ("KRB5CCNAME", "The Kerberos ticket cache."),
    ("HDFS_FUSE_LOG", "error, warn, info, debug or trace."),
];

const MOUNT_STATUSES: [(&str, &str); 6] = [
    ("0", "Mounted."),
    ("1", "A wrong command line, option or URI."),
    ("2", "The host refused a process or a thread."),
    ("4", "The daemon died while mounting."),
    ("8", "Interrupted."),
    ("32", "The mount failed, and nothing is mounted."),
];

fn mounts(command: &Command) -> bool {
    let mut arguments = command.get_arguments();
    arguments.any(|argument| argument.get_id() == OPTION_LISTS)
}

/// Adds the table of mount options to the `--help` of each command that takes them.
pub fn with_mount_options(command: Command) -> Command {
    if !mounts(&command) {
        return command.mut_subcommands(with_mount_options);
    }
    let mut text = String::new();
    for (heading, specs) in GROUPS {
        let _ = writeln!(text, "{heading}:");
        for spec in specs {
            text += &wrap(&spec.forms.join(", "), "  ");
            text += &wrap(spec.help, "          ");
        }
        text.push('\n');
    }
    text.extend(command.get_after_help().map(ToString::to_string));
    command.after_long_help(text)
}

fn wrap(text: &str, indent: &str) -> String {
    const WIDTH: usize = 80;
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < WIDTH => line.extend([" ", word]),
            _ => lines.push(format!("{indent}{word}")),
        }
    }
    lines.join("\n") + "\n"
}

/// Writes man pages and completions under `share`, where they belong under /usr/share.
pub fn generate(share: &Path) -> io::Result<()> {
    let write = |path: &str, contents: &[u8]| {
        let path = share.join(path);
        fs::create_dir_all(path.parent().unwrap_or(share))?;
        fs::write(path, contents)
    };
    for (name, section, command) in pages() {
        let page = man_page(&name, section, command);
        let path = format!("man/man{section}/{name}.{section}");
        write(&path, page.as_bytes())?;
    }
    for (shell, path) in [
        (Shell::Bash, "bash-completion/completions/hdfs-fuse"),
        (Shell::Zsh, "zsh/site-functions/_hdfs-fuse"),
        (Shell::Fish, "fish/vendor_completions.d/hdfs-fuse.fish"),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut completable(), "hdfs-fuse", &mut script);
        // clap_complete 4.6 takes the hyphen for a subcommand's in half of its bash labels.
        let script = String::from_utf8_lossy(&script).replace("hdfs__subcmd__fuse", "hdfs__fuse");
        write(path, script.as_bytes())?;
    }
    Ok(())
}

/// The public commands, with the names of mount options offered after `-o`.
fn completable() -> Command {
    let offer_names = |argument: Arg| match argument.get_id() == OPTION_LISTS {
        true => argument.value_parser(PossibleValuesParser::new(options::completions())),
        false => argument,
    };
    let root = super::Command::command();
    let commands = public_subcommands(&root).map(|command| command.clone().mut_args(offer_names));
    Command::new("hdfs-fuse")
        .version(env!("CARGO_PKG_VERSION"))
        .subcommands(commands)
}

fn public_subcommands(command: &Command) -> impl Iterator<Item = &Command> {
    let is_public = |command: &&Command| !command.is_hide_set() && command.get_name() != "help";
    command.get_subcommands().filter(is_public)
}

/// The name, section and command of each page.
fn pages() -> Vec<(String, &'static str, Command)> {
    let mut root = super::Command::command();
    root.build();
    let mut pages: Vec<_> = public_subcommands(&root)
        .map(|command| (format!("hdfs-fuse-{}", command.get_name()), command))
        .chain([("hdfs-fuse".to_owned(), &root)])
        .map(|(name, command)| (name, "1", command.clone()))
        .collect();
    pages.extend(helper::NAMES.map(|name| (name.into(), "8", helper::Args::command().name(name))));
    let drop_in = |name| fuse_dfs::Args::command().name(name);
    pages.extend(fuse_dfs::NAMES.map(|name| (name.into(), "1", drop_in(name))));
    pages
}

fn man_page(name: &str, section: &str, mut command: Command) -> String {
    let usage = command.render_usage().to_string();
    let about = command.get_about().unwrap_or_default().to_string();
    let details = command.get_long_about().map(ToString::to_string);
    let source = concat!("hdfs-fuse ", env!("CARGO_PKG_VERSION"));

    let mut page = Roff::new();
    page.control("TH", [&name.to_uppercase(), section, "\"\"", source]);
    page.control("nh", []).control("ad", ["l"]);
    heading(&mut page, "Name").text([roman(format!("{name} - {about}"))]);
    heading(&mut page, "Synopsis").text([roman(usage.trim_start_matches("Usage: "))]);
    heading(&mut page, "Description");
    for paragraph in details.as_ref().unwrap_or(&about).split("\n\n") {
        let sentences = format!("{}.", paragraph.trim_end_matches('.'));
        page.control("PP", []).text([roman(sentences)]);
    }
    for subcommand in public_subcommands(&command) {
        let term = bold(format!("{name}-{}", subcommand.get_name()));
        let about = subcommand.get_about().unwrap_or_default().to_string();
        item(&mut page, vec![term, roman("(1)")], &about);
    }
    heading(&mut page, "Options");
    for argument in command.get_arguments() {
        item(&mut page, argument_term(argument), &help_of(argument));
    }
    if mounts(&command) {
        mount_sections(&mut page);
    }
    if mounts(&command) || command.has_subcommands() {
        table(&mut page, "Environment", &ENVIRONMENT);
    }
    examples(&mut page, &command);
    let related = "hdfs-fuse(1), mount.hdfs(8), mount(8), fusermount3(1), /usr/share/doc/hdfs-fuse";
    heading(&mut page, "See also").text([roman(related)]);
    page.render()
}

fn mount_sections(page: &mut Roff) {
    for (title, specs) in GROUPS {
        heading(page, title);
        for Spec { forms, help, .. } in specs {
            item(page, vec![bold(forms.join(", "))], help);
        }
    }
    table(page, "Exit status", &MOUNT_STATUSES);
}

fn examples(page: &mut Roff, command: &Command) {
    let Some(text) = command.get_after_help() else {
        return;
    };
    heading(page, "Examples").control("nf", []);
    for line in text.to_string().lines().skip(1) {
        page.text([roman(line.trim_start())]);
    }
    page.control("fi", []);
}

fn argument_term(argument: &Arg) -> Vec<Inline> {
    let short = argument.get_short().map(|short| format!("-{short}"));
    let long = argument.get_long().map(|long| format!("--{long}"));
    let flags: Vec<String> = short.into_iter().chain(long).collect();
    let mut term = Vec::new();
    if !flags.is_empty() {
        term.extend([bold(flags.join(", ")), roman(" ")]);
    }
    if argument.get_action().takes_values() {
        let names = argument.get_value_names().unwrap_or_default();
        term.extend(names.iter().map(|name| italic(name.as_str())));
    }
    term
}

fn help_of(argument: &Arg) -> String {
    let help = argument.get_help().unwrap_or_default();
    match argument.get_default_values() {
        [default] if argument.get_action().takes_values() => {
            format!("{help} [default: {}]", default.to_string_lossy())
        }
        _ => help.to_string(),
    }
}

fn table(page: &mut Roff, title: &str, rows: &[(&str, &str)]) {
    heading(page, title);
    for (term, meaning) in rows {
        item(page, vec![bold(*term)], meaning);
    }
}

fn heading<'a>(page: &'a mut Roff, title: &str) -> &'a mut Roff {
    page.control("SH", [title.to_uppercase().as_str()])
}

fn item(page: &mut Roff, term: Vec<Inline>, meaning: &str) {
    page.control("TP", []).text(term).text([roman(meaning)]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_well_formed_and_has_examples() {
        for (name, _, command) in pages() {
            let examples = command.get_after_help().unwrap_or_default().to_string();
            assert!(examples.starts_with("Examples:\n"), "{name}");
            command.debug_assert();
        }
    }

    #[test]
    fn every_option_is_in_the_help_the_man_page_and_the_docs() {
        let command = helper::Args::command;
        let help = with_mount_options(command()).render_long_help().to_string();
        let page = man_page("mount.hdfs", "8", command()).replace("\\-", "-");
        let docs = ["mounting", "fuse-dfs"].map(|page| {
            fs::read_to_string(format!("{}/docs/{page}.md", env!("CARGO_MANIFEST_DIR"))).unwrap()
        });
        let specs = GROUPS.iter().flat_map(|(_, specs)| *specs);
        for form in specs.flat_map(|spec| spec.forms) {
            assert!(help.contains(form) && page.contains(form), "{form}");
            assert!(docs.concat().contains(&format!("`{form}`")), "{form}");
        }
    }
}
