//! A block store over RPC: a real file, threads that wait for the disk, and no copy of a large block.
//!
//! ```text
//! cargo run --example block_store                            # both ends, on the simulator
//! cargo run --example block_store -- serve HOST:PORT FILE    # until its clients have come and gone
//! cargo run --example block_store -- client HOST:PORT
//! ```
//!
//! The worker's thread only moves requests along. It gives each a buffer from one pool, which all
//! connections share, and a disk thread reads or writes that buffer and answers the call.

use std::collections::VecDeque;
use std::error::Error;
use std::fs::{self, File};
use std::net::ToSocketAddrs;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Mutex, mpsc};
use std::time::Duration;
use std::{env, io, process, thread};

use bluebell::connect::{ConnectOptions, Endpoint, Listener};
use bluebell::rpc::{
    Client, Connection, DetachedResponder, Method, Request, Responder, RpcError, RpcOptions,
    Server, Unread,
};
use bluebell::sim::Simulator;
use bluebell::{Buffer, Device, Pool};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

bluebell::layout! {
    struct Extent { offset: u64, len: u64 }
}

/// A write's head is its offset. It is answered once it is on the disk.
const WRITE: Method<(u64, [u8]), ()> = Method::new(0);
const READ: Method<Extent, [u8]> = Method::new(1);

/// A call fails with an `errno`.
const EINVAL: u32 = 22;
const EIO: u32 = 5;

const CAPACITY: u64 = 64 << 20;
const LONGEST: usize = 256 << 10;
const BUFFERS: usize = 8;
const DISK_THREADS: usize = 4;
const TIMEOUT: Duration = Duration::from_secs(60);

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.as_slice() {
        [] => both_ends(),
        [role, address, file] if role == "serve" => {
            serve(&Device::open_default()?, address, file.as_ref(), |_| {})
        }
        [role, address] if role == "client" => {
            use_store(&Device::open_default()?, address.as_str())
        }
        _ => Err("usage: block_store [serve HOST:PORT FILE | client HOST:PORT]".into()),
    }
}

fn both_ends() -> Result<()> {
    let (device, mut client) = (Simulator::new().device()?, None);
    let path = env::temp_dir().join(format!("block_store-{}", process::id()));
    let served = serve(&device, "127.0.0.1:0", &path, |address| {
        let device = device.clone();
        client = Some(thread::spawn(move || use_store(&device, address)));
    });
    fs::remove_file(path)?;
    served?;
    client.ok_or("no client ran")?.join().map_err(|_| "the client panicked")?
}

fn use_store(device: &Device, address: impl ToSocketAddrs) -> Result<()> {
    const EXTENTS: u64 = 32;
    const DEPTH: usize = 4;
    let worker = device.worker()?;
    let client = Client::new(Connection::connect(&worker, address)?);
    let mut pool = client.domain().pool(DEPTH, LONGEST)?;
    let offsets: Vec<u64> = (0..EXTENTS).map(|extent| extent * LONGEST as u64).collect();

    for batch in offsets.chunks(DEPTH) {
        let mut writes = Vec::new();
        for offset in batch {
            let mut buffer = pool.take().ok_or("a buffer did not come back")?;
            buffer.iter_mut().zip(*offset..).for_each(|(byte, at)| *byte = content(at));
            writes.push(client.call_from(WRITE, (offset, buffer), TIMEOUT).map_err(|it| it.error)?);
        }
        writes.into_iter().try_for_each(|write| write.wait())?;
    }
    println!("wrote {} bytes", EXTENTS as usize * LONGEST);

    for batch in offsets.chunks(DEPTH) {
        let mut reads = Vec::new();
        for &offset in batch {
            let call = client.call(READ, &Extent { offset, len: LONGEST as u64 }, TIMEOUT)?;
            reads.push(call.read_into(pool.take().ok_or("a buffer did not come back")?));
        }
        for (read, &offset) in reads.into_iter().zip(batch) {
            assert!(read.wait()?.iter().copied().eq((offset..).map(content).take(LONGEST)));
        }
    }
    println!("read them back intact");

    // One block is small enough to travel in its message, and needs no buffer at this end.
    client.call_and_wait(WRITE, (&4096, &[7; 4096]), TIMEOUT)?;
    let block = client.call_and_wait(READ, &Extent { offset: 4096, len: 4096 }, TIMEOUT)?;
    assert_eq!(block, [7; 4096]);
    let beyond = client.call_and_wait(READ, &Extent { offset: CAPACITY, len: 1 }, TIMEOUT);
    assert_eq!(beyond, Err(RpcError::Application(EINVAL)));
    println!("copied {} bytes of large blocks", client.stats().bytes_copied);
    Ok(client.close(TIMEOUT)?)
}

fn content(offset: u64) -> u8 {
    (offset % 251) as u8
}

/// Work for a disk thread.
enum Job {
    Read(u64, Buffer, DetachedResponder<[u8]>),
    Write(u64, Buffer, DetachedResponder<()>),
}

impl Job {
    fn run(self, file: &File) {
        let errno = |error: io::Error| error.raw_os_error().map_or(EIO, i32::unsigned_abs);
        match self {
            Self::Read(offset, mut buffer, responder) => {
                match file.read_exact_at(&mut buffer, offset) {
                    Ok(()) => responder.reply_from(buffer),
                    Err(error) => responder.fail(errno(error)),
                }
            }
            // Its caller has given up, and may have written something newer.
            Self::Write(_, buffer, responder) if responder.is_cancelled() => drop(buffer),
            Self::Write(offset, buffer, responder) => {
                let written = file.write_all_at(&buffer, offset).and_then(|()| file.sync_data());
                // First, so that the worker which the answer wakes finds it in the pool.
                drop(buffer);
                match written {
                    Ok(()) => responder.reply(&()),
                    Err(error) => responder.fail(errno(error)),
                }
            }
        }
    }
}

/// A request that waits for a buffer.
enum Waiting<'w> {
    Read(Extent, Responder<'w, [u8]>),
    Write(Unread<'w, ()>),
}

struct Store<'w> {
    pool: Pool,
    waiting: VecDeque<Waiting<'w>>,
    disk: mpsc::Sender<Job>,
}

impl<'w> Store<'w> {
    fn admit(&mut self, mut request: Request<'_, 'w>) -> Result<()> {
        let fits = |offset: u64, len: u64| len <= LONGEST as u64 && offset <= CAPACITY - len;
        // A failure that cannot be sent concerns only its caller, who has gone.
        if let Some((extent, responder)) = request.accept(READ) {
            if fits(extent.offset, extent.len) {
                self.waiting.push_back(Waiting::Read(extent, responder));
            } else {
                let _ = responder.fail(EINVAL);
            }
        } else if let Some((offset, unread)) = request.accept_head(WRITE) {
            if fits(offset, unread.len() as u64) {
                self.waiting.push_back(Waiting::Write(unread));
            } else {
                let _ = unread.decline().fail(EINVAL);
            }
        } else if let Some(((offset, buffer), responder)) = request.accept_filled(WRITE) {
            self.disk.send(Job::Write(offset, buffer, responder.detach()))?;
        }
        Ok(())
    }

    /// Gives the oldest request that waits a buffer, and says whether it could.
    fn start_next(&mut self) -> Result<bool> {
        let Some(mut buffer) = self.pool.take() else { return Ok(false) };
        match self.waiting.pop_front() {
            None => return Ok(false),
            Some(Waiting::Write(unread)) => unread.read_into(buffer).map_err(|it| it.error)?,
            Some(Waiting::Read(Extent { offset, len }, responder)) => {
                buffer.set_len(len as usize)?;
                self.disk.send(Job::Read(offset, buffer, responder.detach()))?;
            }
        }
        Ok(true)
    }
}

fn serve(
    device: &Device,
    address: &str,
    path: &Path,
    on_listening: impl FnOnce(std::net::SocketAddr),
) -> Result<()> {
    let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
    file.set_len(file.metadata()?.len().max(CAPACITY))?;
    let (worker, domain) = (device.worker()?, device.domain()?);
    let shared = ConnectOptions::new().domain(&domain);
    let mut listener =
        Listener::<Connection>::bind_with(&worker, address, &shared, &RpcOptions::new())?;
    println!("listening on {}", listener.local_addr());
    on_listening(listener.local_addr());

    let (disk, jobs) = mpsc::channel::<Job>();
    let jobs = Mutex::new(jobs);
    let next_job = || jobs.lock().ok()?.recv().ok();
    thread::scope(|scope| {
        for _ in 0..DISK_THREADS {
            scope.spawn(|| std::iter::from_fn(next_job).for_each(|job| job.run(&file)));
        }
        let mut store =
            Store { pool: domain.pool(BUFFERS, LONGEST)?, waiting: VecDeque::new(), disk };
        let mut server = Server::new();
        server.serve(READ).serve_head_first(WRITE).add(listener.accept(TIMEOUT)?);
        loop {
            while let Some(connection) = listener.try_accept()? {
                server.add(connection);
            }
            while let Some(request) = server.try_request() {
                store.admit(request)?;
            }
            while store.start_next()? {}
            if server.clients().is_empty() {
                println!("served {} requests", server.stats().requests);
                return Ok(());
            }
            worker.wait_any(&[&listener, &server], TIMEOUT);
        }
    })
}
