//! A server and a client on one tokio thread, which sleeps whenever neither has work.
//!
//! Nothing here waits on the network: each step is tried, and then the task sleeps on its worker's
//! descriptor. It uses the host's RDMA device, or the simulator if there is none.

use bluebell::connect::{ConnectOptions, Dialer, Disconnected, Endpoint, Listener};
use bluebell::mailbox::{Mailbox, MailboxError, MailboxOptions};
use bluebell::{Device, Worker};
use std::error::Error;
use std::net::SocketAddr;
use std::time::Duration;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

type Outcome<T> = Result<T, Box<dyn Error>>;
type Numbers<'w> = Mailbox<'w, u64, u64>;

const QUESTIONS: u64 = 20;

/// A worker that tokio can sleep on.
struct Reactor(AsyncFd<Worker>);

impl Reactor {
    #[allow(unsafe_code)]
    fn new(device: &Device) -> Outcome<Self> {
        let worker = device.worker()?;
        // SAFETY: a worker keeps its one descriptor open until it is dropped, and tokio owns it now.
        Ok(Self(unsafe { AsyncFd::register_with_interest(worker, Interest::READABLE) }?))
    }

    fn worker(&self) -> &Worker {
        self.0.get_ref()
    }

    /// Repeats `attempt` after each wake-up until it gives a value or an error.
    ///
    /// With several tasks on one worker, have one of them do this and wake the others by the token
    /// in each event.
    async fn until<T, E>(
        &self,
        mut attempt: impl FnMut() -> Result<Option<T>, E>,
    ) -> Outcome<Result<T, E>> {
        loop {
            while self.worker().poll().is_some() {}
            if let Some(outcome) = attempt().transpose() {
                return Ok(outcome);
            }
            if self.worker().arm()? {
                self.0.readable().await?.clear_ready();
            } else {
                tokio::task::yield_now().await;
            }
        }
    }
}

async fn serve<'w>(reactor: &Reactor, mut listener: Listener<'w, Numbers<'w>>) -> Outcome<()> {
    let mut client = reactor.until(|| listener.try_accept()).await??;
    loop {
        match reactor.until(|| client.try_recv()).await? {
            Ok(number) => client.try_send(&number.wrapping_mul(number))?,
            Err(MailboxError::Disconnected(Disconnected::Closed)) => return Ok(()),
            Err(error) => return Err(error.into()),
        }
    }
}

async fn ask(reactor: &Reactor, address: SocketAddr) -> Outcome<u64> {
    let (options, mailbox) = (ConnectOptions::new(), MailboxOptions::new());
    let mut dialer = Dialer::<Numbers>::start(reactor.worker(), address, &options, &mailbox)?;
    let mut server = reactor.until(|| dialer.poll()).await??;
    let mut pace = tokio::time::interval(Duration::from_millis(10));
    let mut sum = 0;
    for number in 1..=QUESTIONS {
        pace.tick().await;
        server.try_send(&number)?;
        sum += reactor.until(|| server.try_recv()).await??;
    }
    reactor.until(|| server.poll_close().map(|closed| closed.then_some(()))).await??;
    Ok(sum)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome<()> {
    let device = Device::open_default().or_else(|_| bluebell::sim::Simulator::new().device())?;
    let label = if device.info().simulated { ", simulated" } else { "" };
    println!("on {} ({}{label})", device.info().name, device.path());

    let (server, client) = (Reactor::new(&device)?, Reactor::new(&device)?);
    let listener = Listener::bind(server.worker(), "127.0.0.1:0")?;
    let address = listener.local_addr();
    let ((), sum) = tokio::try_join!(serve(&server, listener), ask(&client, address))?;
    println!("the squares of 1 to {QUESTIONS} add up to {sum}");
    Ok(())
}
