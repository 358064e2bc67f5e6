//! `xtask guest`: how scenarios and cargo reach the guests of a running lab.

use std::ffi::OsString;
use std::io::{self, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::{env, thread};

use anyhow::{Context, Result};

use super::agent;
use super::frame::{Frame, Job, Kind, pump};
use super::guest::Name;
use super::lab::{Request, SOCKET_VARIABLE};

#[derive(Debug, clap::Subcommand)]
pub enum Action {
    /// Run a command in a guest, with this directory, environment and standard streams
    Run {
        guest: Name,
        #[arg(required = true, last = true)]
        command: Vec<OsString>,
    },
    /// Cut a guest's power
    Kill { guest: Name },
    /// Boot a guest, unless it is running
    Boot { guest: Name },
    /// Serve the host, from inside a guest
    Agent,
}

pub fn run(action: Action) -> Result<ExitCode> {
    let lab = match action {
        Action::Agent => return agent::serve().map(|()| ExitCode::SUCCESS),
        Action::Kill { guest } => request(Request::Kill(guest))?,
        Action::Boot { guest } => request(Request::Boot(guest))?,
        Action::Run { guest, command } => {
            let lab = request(Request::Run(guest))?;
            start(lab.try_clone()?, command).context("the guest is not running")?;
            lab
        }
    };
    let mut lab = BufReader::new(lab);
    loop {
        let frame = Frame::read(&mut lab).ok().context("the guest has stopped")?;
        match (frame.kind, &frame.body[..]) {
            (Kind::Exit, &[status]) => return Ok(status.into()),
            (Kind::Output, bytes) => io::stdout().write_all(bytes).and(io::stdout().flush())?,
            (_, bytes) => io::stderr().write_all(bytes)?,
        }
    }
}

fn request(request: Request) -> Result<UnixStream> {
    let socket = env::var_os(SOCKET_VARIABLE).context("this works only under `cargo xtask rxe`")?;
    let lab = UnixStream::connect(socket).context("the guests have gone")?;
    Frame::new(0, Kind::Start, serde_json::to_vec(&request)?).write(&lab)?;
    Ok(lab)
}

fn start(lab: UnixStream, words: Vec<OsString>) -> Result<()> {
    let job = Job { words, environment: env::vars_os().collect(), directory: env::current_dir()? };
    Frame::new(0, Kind::Start, serde_json::to_vec(&job)?).write(&lab)?;
    thread::spawn(move || {
        pump(io::stdin(), |piece| Frame::new(0, Kind::Input, piece).write(&lab));
        Frame::new(0, Kind::Input, []).write(&lab)
    });
    Ok(())
}
