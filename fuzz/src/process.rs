//! Child processes that end on time, and never outlive this one.
//!
//! Each child leads a process group of its own. A guard process kills that group as soon as a pipe from us closes,
//! which the kernel does for us however we end, even by `SIGKILL`.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::io::{self, Read, Seek, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, ThreadId};
use std::time::Duration;

/// What a child prints beyond this is dropped.
const OUTPUT_LIMIT: u64 = 1 << 31;

/// How long to wait for the output of a child that has ended. Only a descendant that left the group holds it up.
const DRAIN_TIME: Duration = Duration::from_secs(5);

/// The script is constant, and all that it reads is a number.
const GUARD_SCRIPT: &str = r#"read group || exit; read _; kill -9 "-$group""#;

/// The guards of the running children, by the thread that waits for the child.
static GUARDS: Mutex<Vec<(ThreadId, Guard)>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(i32),
    Signalled(i32),
    TimedOut,
}

impl fmt::Display for Ending {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Ending::Exited(status) => write!(out, "exit status {status}"),
            Ending::Signalled(signal) => write!(out, "signal {signal}"),
            Ending::TimedOut => out.write_str("timed out"),
        }
    }
}

#[derive(Debug)]
pub struct Finished {
    pub ending: Ending,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Finished {
    pub fn succeeded(&self) -> bool {
        self.ending == Ending::Exited(0)
    }
}

/// Runs a command to its end or to the timeout, and then kills whatever it started. An error means that it would
/// not start.
pub fn run(command: &mut Command, stdin: &[u8], timeout: Duration) -> io::Result<Finished> {
    let input = if stdin.is_empty() { Stdio::null() } else { file_holding(stdin)?.into() };
    let mut guard = Guard::start()?;
    let mut child = command.stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).spawn()?;
    if let Err(error) = guard.watch(child.id()) {
        child.kill()?;
        child.wait()?;
        return Err(error);
    }
    let id = thread::current().id();
    guards().push((id, guard));

    let (stdout, stderr) = (drain(child.stdout.take()), drain(child.stderr.take()));
    let exit = in_background(move || child.wait());
    let status = exit.recv_timeout(timeout);
    let guard = guards().extract_if(.., |entry| entry.0 == id).next();
    drop(guard.ok_or(io::ErrorKind::Interrupted)?);

    let ending = match status {
        Ok(status) => {
            let status = status?;
            status.code().map_or_else(|| Ending::Signalled(status.signal().unwrap_or(0)), Ending::Exited)
        }
        Err(_) => Ending::TimedOut,
    };
    let collect = |output: Receiver<Vec<u8>>| output.recv_timeout(DRAIN_TIME).unwrap_or_default();
    Ok(Finished { ending, stdout: collect(stdout), stderr: collect(stderr) })
}

/// Kills every running child, so that each [`run`] fails at once as [`io::ErrorKind::Interrupted`].
pub fn kill_all() {
    guards().clear();
}

/// The same for the child of one thread, so that a campaign that stops leaves others in this process alone.
pub(crate) fn kill_child_of(thread: ThreadId) {
    guards().retain(|entry| entry.0 != thread);
}

fn guards() -> std::sync::MutexGuard<'static, Vec<(ThreadId, Guard)>> {
    GUARDS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Kills a process group when it is dropped.
struct Guard(Child);

impl Guard {
    fn start() -> io::Result<Self> {
        let mut shell = Command::new("/bin/sh");
        // In a group of its own, so that a signal to ours leaves it to do its job.
        shell.args(["-c", GUARD_SCRIPT]).process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Guard)
    }

    fn watch(&mut self, group: u32) -> io::Result<()> {
        self.0.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write_all(format!("{group}\n").as_bytes())
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        // Waiting closes the pipe first. It fails only if the guard is already gone.
        let _ = self.0.wait();
    }
}

fn file_holding(bytes: &[u8]) -> io::Result<std::fs::File> {
    let mut file = tempfile::tempfile()?;
    file.write_all(bytes)?;
    file.rewind()?;
    Ok(file)
}

fn in_background<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Receiver<T> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || sender.send(work()).is_ok());
    receiver
}

fn drain(pipe: Option<impl Read + Send + 'static>) -> Receiver<Vec<u8>> {
    in_background(move || {
        let mut bytes = Vec::new();
        if let Some(mut pipe) = pipe {
            // A pipe that breaks has given all that it had.
            let _ = pipe.by_ref().take(OUTPUT_LIMIT).read_to_end(&mut bytes);
            let _ = io::copy(&mut pipe, &mut io::sink());
        }
        bytes
    })
}

/// A user's command, split into words once. Paths are put into the words afterwards, so no shell ever reads them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommandLine {
    words: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CommandLineError {
    #[error("the command is empty")]
    Empty,
    #[error("the command `{0}` has a quote that is not closed")]
    Unclosed(String),
    #[error("`{0}` needs a shell, and commands run without one; put the command in a script")]
    NeedsShell(String),
}

impl CommandLine {
    pub fn parse(line: &str) -> Result<Self, CommandLineError> {
        let words = shlex::split(line).ok_or_else(|| CommandLineError::Unclosed(line.into()))?;
        let is_operator = |word: &&String| {
            ["|", "||", "&&", "<", ">", ">>", "2>", "2>&1"].contains(&word.as_str())
                && line.split_whitespace().any(|unquoted| unquoted == word.as_str())
        };
        if let Some(operator) = words.iter().find(is_operator) {
            return Err(CommandLineError::NeedsShell(operator.clone()));
        }
        if words.is_empty() { Err(CommandLineError::Empty) } else { Ok(CommandLine { words }) }
    }

    pub fn program(&self) -> &str {
        &self.words[0]
    }

    pub fn mentions(&self, placeholder: &str) -> bool {
        self.words.iter().any(|word| word.contains(placeholder))
    }

    /// The command with each placeholder replaced by its value.
    pub fn command(&self, values: &[(&str, impl AsRef<OsStr>)]) -> Command {
        let mut command = Command::new(substitute(&self.words[0], values));
        command.args(self.words[1..].iter().map(|word| substitute(word, values)));
        command
    }
}

fn substitute(mut word: &str, values: &[(&str, impl AsRef<OsStr>)]) -> OsString {
    let mut result = OsString::new();
    while let Some((at, (placeholder, value))) =
        values.iter().filter_map(|entry| Some((word.find(entry.0)?, entry))).min_by_key(|found| found.0)
    {
        result.push(&word[..at]);
        result.push(value);
        word = &word[at + placeholder.len()..];
    }
    result.push(word);
    result
}

/// The words as one line that a shell splits into the same words.
pub fn quote<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    let is_plain = |word: &str| {
        !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_=+,./:@".contains(&byte))
    };
    let quoted = words.into_iter().map(|word| match shlex::try_quote(word) {
        Ok(quoted) if !is_plain(word) => quoted,
        _ => word.into(),
    });
    quoted.collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Duration = Duration::from_secs(60);

    fn shell(script: &str, timeout: Duration) -> Finished {
        run(Command::new("sh").args(["-c", script]), b"input", timeout).unwrap()
    }

    fn is_running(id: &[u8]) -> bool {
        let status = std::fs::read_to_string(format!("/proc/{}/stat", String::from_utf8_lossy(id).trim()));
        status.is_ok_and(|status| !status.contains(") Z") && !status.contains(") X"))
    }

    fn ends_soon(id: &[u8]) -> bool {
        (0..500).any(|_| {
            thread::sleep(Duration::from_millis(10));
            !is_running(id)
        })
    }

    #[test]
    fn passes_input_output_and_status() {
        let finished = shell("cat; echo trouble >&2; exit 3", LONG);
        assert_eq!(finished.ending, Ending::Exited(3));
        assert_eq!((&finished.stdout[..], &finished.stderr[..]), (&b"input"[..], &b"trouble\n"[..]));
    }

    #[test]
    fn a_timeout_kills_grandchildren() {
        let finished = shell("sleep 100 & echo $!; wait", Duration::from_secs(1));
        assert_eq!(finished.ending, Ending::TimedOut);
        assert!(!finished.stdout.is_empty() && ends_soon(&finished.stdout));
    }

    #[test]
    fn what_a_child_leaves_behind_is_killed() {
        let finished = shell("sleep 100 & echo $!", LONG);
        assert!(finished.succeeded() && !finished.stdout.is_empty() && ends_soon(&finished.stdout));
    }

    #[test]
    fn paths_stay_text() {
        let path = "a b; echo $(echo {out})'";
        let mut command =
            CommandLine::parse("printf %s --file={in}").unwrap().command(&[("{in}", path), ("{out}", "")]);
        assert_eq!(run(&mut command, b"", LONG).unwrap().stdout, format!("--file={path}").as_bytes());
    }

    #[test]
    fn shell_syntax_is_refused() {
        assert_eq!(CommandLine::parse("tool {in} > {out}"), Err(CommandLineError::NeedsShell(">".into())));
        assert!(CommandLine::parse("sh -c 'tool \"$0\" > \"$1\"' {in} {out}").is_ok());
        assert_eq!(CommandLine::parse(" "), Err(CommandLineError::Empty));
    }
}
