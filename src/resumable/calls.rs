//! The addresses that a link dials, again and again, and those that it listens on.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::net::SocketAddr;
use core::time::Duration;

use super::stats::LinkCounters;
use super::{LinkOptions, Path};
use crate::connect::{ConnectError, ConnectOptions, Dialer, Listener};
use crate::layout::Message;
use crate::queue::Entry;
use crate::worker::{Source, Status};
use crate::{Instant, Worker};

enum Progress<'w, S: Message, R: Message> {
    /// It may be dialed from then on.
    Waiting(Instant),
    Dialing(Box<Dialer<'w, Path<'w, S, R>>>),
    Connected,
}

struct Call<'w, S: Message, R: Message> {
    worker: &'w Worker,
    address: SocketAddr,
    options: ConnectOptions<'w>,
    /// The task that hears of its dialer's news.
    owner: Entry,
    progress: Progress<'w, S, R>,
    /// Since it last reached the peer's link.
    failures: u32,
}

pub(super) struct Calls<'w, S: Message, R: Message> {
    calls: Vec<Call<'w, S, R>>,
    pub listeners: Vec<Listener<'w, Path<'w, S, R>>>,
    pub options: LinkOptions,
    pub last_error: Option<ConnectError>,
}

impl<'w, S: Message, R: Message> Calls<'w, S, R> {
    pub fn new(options: &LinkOptions) -> Self {
        Self {
            calls: Vec::new(),
            listeners: Vec::new(),
            options: options.clone(),
            last_error: None,
        }
    }

    pub fn add(
        &mut self,
        worker: &'w Worker,
        address: SocketAddr,
        options: &ConnectOptions<'w>,
        owner: Entry,
    ) {
        let progress = Progress::Waiting(Instant::default());
        self.calls.push(Call {
            worker,
            address,
            options: options.clone(),
            owner,
            progress,
            failures: 0,
        });
    }

    /// Takes every handshake as far as it goes, and gives a path that is up, with the call that made it.
    pub fn poll(
        &mut self,
        now: Instant,
        has_path: bool,
        counters: &LinkCounters,
    ) -> Option<(Path<'w, S, R>, Option<usize>)> {
        for index in 0..self.calls.len() {
            let call = &mut self.calls[index];
            let outcome = match &mut call.progress {
                Progress::Waiting(due) if now >= *due && (self.options.standby || !has_path) => {
                    Dialer::start(call.worker, call.address, &call.options, &self.options.mailbox)
                        .map(|dialer| {
                            dialer.alarm().pass_on_to(&call.owner);
                            call.progress = Progress::Dialing(Box::new(dialer));
                            None
                        })
                }
                // Without a path it is worth a system call not to wait for the worker's next check.
                Progress::Dialing(dialer) if !has_path || dialer.status() == Status::Ready => {
                    dialer.poll()
                }
                _ => Ok(None),
            };
            match outcome {
                Ok(None) => {}
                Ok(Some(path)) => {
                    call.progress = Progress::Connected;
                    return Some((path, Some(index)));
                }
                Err(error) => {
                    counters.calls_failed.add(1);
                    self.last_error = Some(error);
                    self.hang_up(index, now);
                }
            }
        }
        for listener in
            self.listeners.iter_mut().filter(|it| !has_path || it.status() == Status::Ready)
        {
            match listener.try_accept() {
                Ok(None) => {}
                Ok(Some(path)) => return Some((path, None)),
                Err(error) => self.last_error = Some(error),
            }
        }
        None
    }

    pub fn succeeded(&mut self, index: usize) {
        self.calls[index].failures = 0;
    }

    pub fn hang_up(&mut self, index: usize, now: Instant) {
        let (call, (first, longest)) = (&mut self.calls[index], self.options.back_off);
        let pause = first.saturating_mul(1 << call.failures.min(31)).min(longest);
        // So that the clients of a server that has come back do not all call at once.
        let [cut] = call.worker.device().random().unwrap_or_default();
        let pause = pause - (pause / 512).saturating_mul(u32::from(cut));
        (call.progress, call.failures) = (
            Progress::Waiting(now + pause.max(Duration::from_micros(1))),
            call.failures.saturating_add(1),
        );
    }

    /// When an address is next to be dialed.
    pub fn next_call(&self, has_path: bool) -> Option<Instant> {
        let due = |call: &Call<'w, S, R>| {
            if let Progress::Waiting(due) = call.progress { Some(due) } else { None }
        };
        self.calls.iter().filter_map(due).min().filter(|_| self.options.standby || !has_path)
    }

    pub fn has_work(&self) -> bool {
        let is_ready = |call: &Call<'w, S, R>| matches!(&call.progress, Progress::Dialing(it) if it.status() == Status::Ready);
        self.calls.iter().any(is_ready)
            || self.listeners.iter().any(|it| it.status() == Status::Ready)
    }
}
