//! The two guests, and the socket through which other processes use them.

use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, Weak};
use std::thread;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use super::frame::{Frame, Kind};
use super::guest::{self, Guest, Name, lock};
use super::image::Image;
use crate::workspace;

/// The variable that tells a client where the lab's socket is.
pub const SOCKET_VARIABLE: &str = "BLUEBELL_GUESTS";

/// What a client wants: the body of its first frame, as JSON.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Pass the following frames to this guest's agent.
    Run(Name),
    Kill(Name),
    Boot(Name),
}

/// Guests that live as long as this does.
#[derive(Debug)]
pub struct Lab {
    guests: Arc<Guests>,
    directory: TempDir,
}

#[derive(Debug)]
struct Guests {
    image: Image,
    directory: PathBuf,
    slots: [Mutex<Option<Guest>>; 2],
}

impl Lab {
    /// Prepares a lab with no guest running.
    pub fn new() -> Result<Self> {
        let image = Image::prepare()?;
        // Not under the target directory, whose path may be too long for a socket.
        let directory = tempfile::Builder::new().prefix("bluebell-rxe-").tempdir()?;
        fs::write(
            directory.path().join("agent"),
            workspace::this_program().as_os_str().as_bytes(),
        )?;
        let guests = Arc::new(Guests {
            image,
            directory: directory.path().into(),
            slots: Default::default(),
        });
        let lab = Self { guests, directory };

        let listener = UnixListener::bind(lab.socket())?;
        let guests = Arc::downgrade(&lab.guests);
        thread::spawn(move || {
            for client in listener.incoming().map_while(Result::ok) {
                let guests = guests.clone();
                thread::spawn(move || attend(&guests, client));
            }
        });
        Ok(lab)
    }

    /// Boots, side by side, those of these guests that are not running.
    pub fn boot(&self, names: &[Name]) -> Result<()> {
        thread::scope(|scope| {
            let boots: Vec<_> =
                names.iter().map(|&name| scope.spawn(move || self.guests.boot(name))).collect();
            boots.into_iter().try_for_each(|boot| boot.join().expect("booting does not panic"))
        })
    }

    /// A command that runs `program` in a guest, with the command's directory and environment.
    pub fn command(&self, name: Name, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(workspace::this_program());
        let name = format!("{name:?}").to_lowercase();
        command.args(["guest", "run", &name, "--"]).arg(program.as_ref());
        command.env(SOCKET_VARIABLE, self.socket());
        command
    }

    /// Where clients connect.
    pub fn socket(&self) -> PathBuf {
        self.directory.path().join("lab")
    }

    /// Shows what the guests' kernels have printed, to explain a failure.
    pub fn show_consoles(&self) {
        for name in [Name::A, Name::B] {
            let console = guest::console(name, self.directory.path());
            if !console.trim().is_empty() {
                eprintln!("The console of guest {name:?}:\n{console}");
            }
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.guests.kill(Name::A);
        self.guests.kill(Name::B);
    }
}

impl Guests {
    fn slot(&self, name: Name) -> &Mutex<Option<Guest>> {
        &self.slots[name as usize - 1]
    }

    fn boot(&self, name: Name) -> Result<()> {
        let mut slot = lock(self.slot(name));
        slot.take_if(|guest| !guest.relay.is_up());
        if slot.is_none() {
            *slot = Some(Guest::boot(name, &self.image, &self.directory)?);
        }
        Ok(())
    }

    fn kill(&self, name: Name) {
        *lock(self.slot(name)) = None;
    }
}

fn attend(guests: &Weak<Guests>, client: UnixStream) -> Result<()> {
    let request = serde_json::from_slice(&Frame::read(&client)?.body)?;
    let guests = guests.upgrade().context("the lab has closed")?;
    let outcome = match request {
        Request::Run(name) => {
            let relay = lock(guests.slot(name)).as_ref().map(|guest| guest.relay.clone());
            // Closing the connection tells the client that there is no such guest.
            relay.context("not running")?.attend(client);
            return Ok(());
        }
        Request::Kill(name) => {
            guests.kill(name);
            Ok(())
        }
        Request::Boot(name) => guests.boot(name),
    };
    let mut client = &client;
    if let Err(error) = &outcome {
        Frame::new(0, Kind::Diagnostics, format!("error: {error:#}\n")).write(client)?;
    }
    Frame::new(0, Kind::Exit, [u8::from(outcome.is_err())]).write(client)?;
    Ok(client.flush()?)
}
