//! Connects the two ends for one case.

use std::thread;
use std::time::Duration;

use anyhow::{Context, ensure};
use bluebell::connect::{
    ConnectError, ConnectOptions, Connecting, Connection, Endpoint, Offer, Request,
};
use bluebell::mailbox::Records;
use bluebell::{Error, QueueOptions, Worker};

use super::Local;
use super::bench::{Bench, Role};
use super::control::{Control, Message, STEP_TIMEOUT};
use super::mailbox::{self, Mailbox};
use super::plan::{Case, Model};
use super::rpc::{self, Rpc};
use super::verbs::{self, Verbs};

/// A bench, or why this case cannot be measured here.
pub type Opened<'w> = Result<Box<dyn Bench + 'w>, String>;

pub struct Opener<'a, 'w> {
    pub worker: &'w Worker,
    pub local: &'a Local,
    pub control: &'a mut Control,
    pub case: Case,
    /// The client's offer, at the listener.
    pub offer: Option<Vec<u8>>,
}

impl<'w> Opener<'_, 'w> {
    pub fn open(mut self) -> anyhow::Result<Opened<'w>> {
        let case = self.case;
        let role = if self.offer.is_some() { Role::Listener } else { Role::Client };
        let timestamps = role == Role::Client && self.local.clock.is_some();
        if timestamps && !case.model.has_timestamps() {
            return Ok(Err("no completion ends it, so it has no timestamp".into()));
        }
        let queue = QueueOptions::new().route(self.local.route.clone()).timestamps(timestamps);
        match (case.model, case.model.arrival()) {
            (_, Some(arrival)) => {
                self.open_as(queue, &mailbox::options(case, arrival), |records: Records<'w>| {
                    Ok(Mailbox::new(records, case))
                })
            }
            (Model::Rpc, _) => {
                self.open_as(queue, &rpc::options(), |connection| Rpc::new(connection, case, role))
            }
            _ => {
                let has_atomics = self.worker.device().info().atomics;
                self.open_as(verbs::queue_options(queue), &(), |connection: Connection<'w>| {
                    ensure!(has_atomics || !case.model.is_atomic(), "the device has no atomics");
                    Verbs::new(connection, case, role)
                })
            }
        }
    }

    fn open_as<E: Endpoint<'w>, B: Bench + 'w>(
        &mut self,
        queue: QueueOptions<'w>,
        endpoint_options: &E::Options,
        build: impl FnOnce(E) -> anyhow::Result<B>,
    ) -> anyhow::Result<Opened<'w>> {
        // The control socket shows whether the peer lives, so keepalives would only add to the figures.
        let options = ConnectOptions::new().queue(queue).keepalive(None);
        let connecting = if let Some(offer) = &self.offer {
            let (connecting, blob) =
                Request::parse(offer, &options)?.accept::<E>(self.worker, endpoint_options);
            self.control.send(&Message::Reply { blob })?;
            connecting
        } else {
            let offer = match Offer::<E>::new(self.worker, &options, endpoint_options) {
                Ok(offer) => offer,
                Err(error) => return excuse(error).map(Err),
            };
            self.control.send(&Message::Open { case: self.case, offer: offer.blob().to_vec() })?;
            offer.finish(&self.control.expect(STEP_TIMEOUT, |message| match message {
                Message::Reply { blob } => Some(blob),
                _ => None,
            })?)
        };
        let connected = match connecting {
            Ok(connecting) => self.wait(connecting)?,
            Err(error) => Err(error),
        };
        let bench = match connected {
            Ok(endpoint) => build(endpoint).map_err(|error| format!("{error:#}")),
            Err(error) => Err(excuse(error)?),
        };

        self.control
            .send(&Message::Prepared(bench.as_ref().map(B::keys).map_err(String::clone)))?;
        let theirs = self.control.expect(STEP_TIMEOUT, |message| match message {
            Message::Prepared(keys) => Some(keys),
            _ => None,
        })?;
        Ok(match (bench, theirs) {
            (Ok(mut bench), Ok(keys)) => {
                bench.set_peer_keys(&keys)?;
                Ok(Box::new(bench))
            }
            (Err(reason), _) => Err(reason),
            (_, Err(reason)) => Err(format!("at the peer, {reason}")),
        })
    }

    /// Waits for the connection's outcome, unless the peer stops first.
    fn wait<E: Endpoint<'w>>(
        &mut self,
        mut connecting: Connecting<'w, E>,
    ) -> anyhow::Result<Result<E, ConnectError>> {
        loop {
            if let Some(outcome) = connecting.poll().transpose() {
                return Ok(outcome);
            }
            self.control.check()?;
            self.worker.relax();
            thread::sleep(Duration::from_micros(200));
        }
    }
}

/// Why to skip a case, if the error is one that the other cases need not share.
fn excuse(error: ConnectError) -> anyhow::Result<String> {
    match error {
        ConnectError::Unsupported { .. }
        | ConnectError::PeerSetUp { .. }
        | ConnectError::SetUp(Error::LockedMemory { .. } | Error::OutOfRange { .. }) => {
            Ok(error.to_string())
        }
        _ => Err(error).context("cannot connect"),
    }
}
