//! What tests need in order to capture a handshake's bytes, and to put old ones to today's readers.

use super::exchange::SideChannel;
use super::message::Transcript;
use super::{
    Capabilities, ConnectError, ConnectOptions, Endpoint, LinkedQueue, Offer, Peer, Request,
    catalog,
};
use crate::{QueuePair, Worker};
use alloc::vec::Vec;
use bluebell_layouts::Layout;
use bluebell_layouts::handshake::{ControlKey, NONCE_LEN, message};

/// One end of a handshake, as [`pair_with`](super::pair_with) takes it.
pub(crate) type End<'a, 'w, E> =
    (&'w Worker, &'a ConnectOptions<'w>, &'a <E as Endpoint<'w>>::Options);

/// The messages of one handshake. Those that it did not have are empty.
#[derive(Default)]
pub(crate) struct Handshake {
    pub challenge: Vec<u8>,
    pub hello: Vec<u8>,
    /// A welcome or a refusal.
    pub reply: Vec<u8>,
    pub initiator_ready: Vec<u8>,
    pub responder_ready: Vec<u8>,
    pub epoch: Vec<u8>,
    pub initiator_catalog: Vec<u8>,
    pub responder_catalog: Vec<u8>,
}

impl Handshake {
    /// Runs a handshake as far as it goes. It starts with a challenge if it is `as_over_tcp`.
    pub fn capture<'w, A: Endpoint<'w>, B: Endpoint<'w>>(
        initiator: End<'_, 'w, A>,
        responder: End<'_, 'w, B>,
        as_over_tcp: bool,
        refusal: Option<&str>,
    ) -> Self {
        let mut this = Self::default();
        if as_over_tcp {
            this.challenge = Transcript::default().seal(message::CHALLENGE, &[&[7; NONCE_LEN]]);
        }
        let offer =
            Offer::<A>::over(this.carrier(), initiator.0, initiator.1, initiator.2).unwrap();
        this.hello = offer.blob().into();
        let (second, reply) =
            match (Request::over(this.carrier(), &this.hello, responder.1), refusal) {
                (Err(error), _) => (None, error.reply()),
                (Ok(request), Some(reason)) => (None, request.refuse(reason)),
                (Ok(request), None) => {
                    let (second, reply) = request.accept::<B>(responder.0, responder.2);
                    (second.ok(), reply)
                }
            };
        this.reply = reply;
        if let Some(second) = second {
            let first = offer.finish(&this.reply).unwrap();
            let (second, first) = (second.wait().unwrap(), first.wait().unwrap());
            this.initiator_ready = second.link().control().ready().unwrap().bytes().into();
            this.responder_ready = first.link().control().ready().unwrap().bytes().into();
            this.initiator_catalog = second.link().control().their_catalog();
            this.responder_catalog = first.link().control().their_catalog();
            this.epoch = first.epoch().bytes().into();
        }
        this
    }

    /// Has a new responder take the hello and the initiator's ready record.
    pub fn respond<'w, E: Endpoint<'w>>(&self, end: End<'_, 'w, E>) -> Result<E, ConnectError> {
        let request = Request::over(self.carrier(), &self.hello, end.1)?;
        let connecting = request.accept::<E>(end.0, end.2).0?;
        let mut transcript = self.after(&self.hello, end.1);
        transcript.open(&self.reply)?;
        connecting.end_with(transcript, [&self.initiator_ready, &self.initiator_catalog])
    }

    /// Has a new initiator take the reply and the responder's ready record.
    pub fn initiate<'w, E: Endpoint<'w>>(&self, end: End<'_, 'w, E>) -> Result<E, ConnectError> {
        let offer = Offer::<E>::over(self.carrier(), end.0, end.1, end.2)?;
        let mut transcript = self.after(&self.hello, end.1);
        let reply = match transcript.open(&self.reply) {
            // Its tag holds for the old hello, so the same body is sealed again for the new one.
            Ok((kind, body)) => self.after(offer.blob(), end.1).seal(kind, &[body]),
            Err(_) => self.reply.clone(),
        };
        let connecting = offer.finish(&reply)?;
        assert_eq!(transcript.epoch().bytes(), self.epoch);
        connecting.end_with(transcript, [&self.responder_ready, &self.responder_catalog])
    }

    fn carrier(&self) -> SideChannel {
        let mut carrier = SideChannel::default();
        if !self.challenge.is_empty() {
            assert_eq!(carrier.transcript.open(&self.challenge).unwrap().0, message::CHALLENGE);
        }
        carrier
    }

    fn after(&self, hello: &[u8], options: &ConnectOptions<'_>) -> Transcript {
        let mut transcript = self.carrier().transcript.keyed(options.secret.clone());
        transcript.open(hello).unwrap();
        transcript
    }
}

impl<'w> LinkedQueue<'w> {
    /// Connects `queue` to a bare queue pair, as if a handshake had ended with that `epoch`, those
    /// `capabilities` and that `control` page. It gives its own page.
    pub(crate) fn without_handshake<E: Endpoint<'w>>(
        (queue, options): (QueuePair<'w>, &E::Options),
        (peer, control): (&mut QueuePair<'w>, ControlKey),
        (epoch, capabilities, is_initiator): (u64, Capabilities, bool),
    ) -> (Self, ControlKey) {
        peer.connect(&queue.address()).unwrap();
        let (address, greeting) = (peer.address(), Default::default());
        let peer =
            Peer { address, socket: None, greeting, keepalive_ms: 0, capabilities, catalog_len: 0 };
        let quiet = ConnectOptions::new().keepalive(None);
        let mut linked = Self::new::<E>(queue, &quiet, options, peer).unwrap();
        let link = &mut linked.link;
        link.begin(epoch, is_initiator);
        link.control().set_peer(control);
        let ours = link.control().key();
        (linked, ours)
    }

    /// Has each take the other's catalog.
    pub(crate) fn exchange_catalogs(&mut self, other: &mut Self) {
        catalog::agree(&mut self.topics, &other.catalog).unwrap();
        catalog::agree(&mut other.topics, &self.catalog).unwrap();
    }
}
