//! Both ends of a connection, made by one thread.

use super::{ConnectError, ConnectOptions, Endpoint, Offer, Request};
use crate::Worker;

/// Connects two endpoints in this process, with the default options. The workers may be the same.
pub fn pair<'a, 'b, A, B>(
    initiator: &'a Worker,
    responder: &'b Worker,
) -> Result<(A, B), ConnectError>
where
    A: Endpoint<'a, Options: Default>,
    B: Endpoint<'b, Options: Default>,
{
    pair_with(
        (initiator, &ConnectOptions::new(), &Default::default()),
        (responder, &ConnectOptions::new(), &Default::default()),
    )
}

/// Connects two endpoints in this process. An error is that of the end where it arose.
pub fn pair_with<'a, 'b, A: Endpoint<'a>, B: Endpoint<'b>>(
    initiator: (&'a Worker, &ConnectOptions<'a>, &A::Options),
    responder: (&'b Worker, &ConnectOptions<'b>, &B::Options),
) -> Result<(A, B), ConnectError> {
    let offer = Offer::<A>::new(initiator.0, initiator.1, initiator.2)?;
    let (second, reply) =
        Request::parse(offer.blob(), responder.1)?.accept(responder.0, responder.2);
    let second = second?;
    let first = offer.finish(&reply)?.unless_giving_up()?;
    let second = second.wait()?;
    Ok((first.wait()?, second))
}
