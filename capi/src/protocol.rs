//! Connecting to any kind of endpoint, through one set of functions.

use std::net::SocketAddr;

use bluebell::connect::{
    ConnectError, ConnectOptions, Connecting, Dialer, Endpoint, Listener, Offer, Request,
};
use bluebell::{Deadline, Worker};

use crate::endpoint::Any;

pub type Options = ConnectOptions<'static>;
type Made<T> = Result<T, ConnectError>;

/// A handshake under way.
pub type Pending = Box<dyn FnMut() -> Made<Option<Any>>>;
/// Waits if it is given a deadline.
pub type Accept = Box<dyn FnMut(Option<Deadline>) -> Made<Option<Any>>>;

pub trait Protocol: Send + Sync {
    fn connect(&self, worker: &'static Worker, address: &str, options: &Options) -> Made<Any>;

    fn dial(
        &self,
        worker: &'static Worker,
        address: SocketAddr,
        options: &Options,
    ) -> Made<Pending>;

    fn listen(
        &self,
        worker: &'static Worker,
        address: &str,
        options: &Options,
    ) -> Made<(Accept, SocketAddr)>;

    /// Has `answer` reply to its offer.
    fn offer(
        &self,
        worker: &'static Worker,
        options: &Options,
        answer: &mut dyn FnMut(&[u8]) -> Made<Vec<u8>>,
    ) -> Made<Pending>;

    fn answer(
        &self,
        worker: &'static Worker,
        options: &Options,
        offer: &[u8],
    ) -> Made<(Pending, Vec<u8>)>;
}

/// The protocol of `E`. `wrap` makes a handle's contents of one.
pub struct Of<E: Endpoint<'static>, W> {
    pub options: E::Options,
    pub wrap: W,
}

impl<E: Endpoint<'static> + 'static, W: Fn(E) -> Any + Copy + 'static> Of<E, W> {
    fn pending(&self, mut connecting: Connecting<'static, E>) -> Pending {
        let wrap = self.wrap;
        Box::new(move || Ok(connecting.poll()?.map(wrap)))
    }
}

impl<E, W> Protocol for Of<E, W>
where
    E: Endpoint<'static, Options: Send + Sync> + 'static,
    W: Fn(E) -> Any + Copy + Send + Sync + 'static,
{
    fn connect(&self, worker: &'static Worker, address: &str, options: &Options) -> Made<Any> {
        E::connect_with(worker, address, options, &self.options).map(self.wrap)
    }

    fn dial(
        &self,
        worker: &'static Worker,
        address: SocketAddr,
        options: &Options,
    ) -> Made<Pending> {
        let (mut dialer, wrap) =
            (Dialer::<E>::start(worker, address, options, &self.options)?, self.wrap);
        Ok(Box::new(move || Ok(dialer.poll()?.map(wrap))))
    }

    fn listen(
        &self,
        worker: &'static Worker,
        address: &str,
        options: &Options,
    ) -> Made<(Accept, SocketAddr)> {
        let (mut listener, wrap) =
            (Listener::<E>::bind_with(worker, address, options, &self.options)?, self.wrap);
        let address = listener.local_addr();
        let accept = move |deadline: Option<Deadline>| match deadline
            .map(|deadline| listener.accept(deadline))
        {
            None => Ok(listener.try_accept()?.map(wrap)),
            Some(Err(ConnectError::NoPeer { .. })) => Ok(None),
            Some(accepted) => accepted.map(wrap).map(Some),
        };
        Ok((Box::new(accept), address))
    }

    fn offer(
        &self,
        worker: &'static Worker,
        options: &Options,
        answer: &mut dyn FnMut(&[u8]) -> Made<Vec<u8>>,
    ) -> Made<Pending> {
        let offer = Offer::<E>::new(worker, options, &self.options)?;
        let reply = answer(offer.blob())?;
        Ok(self.pending(offer.finish(&reply)?))
    }

    fn answer(
        &self,
        worker: &'static Worker,
        options: &Options,
        offer: &[u8],
    ) -> Made<(Pending, Vec<u8>)> {
        let (connecting, reply) =
            Request::parse(offer, options)?.accept::<E>(worker, &self.options);
        Ok((self.pending(connecting?), reply))
    }
}
