//! One receiver for many mailboxes.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use bluebell::dynamic::DynamicMailbox;
use bluebell::mailbox::{FanIn, PeerId};
use slotmap::{DefaultKey, Key, KeyData, SlotMap};

use crate::arguments::{bytes, create, need, patience, room, tell};
use crate::endpoint::{self, Any, bluebell_endpoint, wrong_kind};
use crate::mailbox::{self, bluebell_message, explain};
use crate::status::bluebell_status::{self, BLUEBELL_AGAIN};
use crate::status::{Outcome, guard, invalid};
use crate::worker::{Held, bluebell_worker, destroy};

/// Receives from many mailboxes of one worker, one message from each in turn.
pub struct bluebell_fan_in(Held<(FanIn<'static, DynamicMailbox<'static>>, Names)>);

/// The numbers by which C knows peers. One that has been removed never reaches another.
struct Names {
    ids: SlotMap<DefaultKey, PeerId>,
    /// By each id's small index.
    names: Vec<u64>,
}

impl Names {
    fn new() -> Self {
        Self { ids: SlotMap::new(), names: Vec::new() }
    }

    fn insert(&mut self, id: PeerId) -> u64 {
        let index = id.index();
        self.names.resize(self.names.len().max(index + 1), 0);
        self.names[index] = self.ids.insert(id).data().as_ffi();
        self.names[index]
    }

    fn id(&self, name: u64) -> Outcome<PeerId> {
        self.ids
            .get(KeyData::from_ffi(name).into())
            .copied()
            .ok_or_else(|| invalid(format_args!("no peer is called {name:#x}")))
    }

    fn name(&self, index: usize) -> u64 {
        self.names.get(index).copied().unwrap_or(0)
    }

    fn remove(&mut self, name: u64) -> Outcome<PeerId> {
        self.id(name).inspect(|_| _ = self.ids.remove(KeyData::from_ffi(name).into()))
    }
}

/// Makes an empty fan-in. The caller owns `*fan_in`.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_fan_in_new(
    worker: Option<&mut bluebell_worker>,
    fan_in: Option<&mut MaybeUninit<*mut bluebell_fan_in>>,
) -> bluebell_status {
    guard(|| {
        create(fan_in, || {
            need(worker)?
                .0
                .beside(|(), worker| Ok((FanIn::new(worker), Names::new())))
                .map(bluebell_fan_in)
        })
    })
}

/// Takes `*mailbox`, sets that to null, and gives the number of its peer.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_fan_in_insert(
    fan_in: Option<&mut bluebell_fan_in>,
    mailbox: Option<&mut Option<Box<bluebell_endpoint>>>,
    peer: Option<&mut MaybeUninit<u64>>,
) -> bluebell_status {
    guard(|| {
        let held = &mut need(fan_in)?.0;
        let Any::Mailbox(mailbox) =
            endpoint::take(mailbox, held, |it| matches!(it, Any::Mailbox(_)))?
        else {
            return Err(wrong_kind());
        };
        let (fan_in, names) = held.get()?;
        let id = fan_in.insert(mailbox);
        tell(peer, names.insert(id));
        Ok(())
    })
}

/// As `bluebell_mailbox_receive`, from the next peer in turn that has a message.
///
/// After a negative status `*peer` says whose it is. One whose connection has ended is reported once, and stays
/// until it is removed. The others go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bluebell_fan_in_receive(
    fan_in: Option<&mut bluebell_fan_in>,
    buffer: *mut c_void,
    capacity: usize,
    timeout_ns: u64,
    peer: Option<&mut MaybeUninit<u64>>,
    message: Option<&mut MaybeUninit<bluebell_message>>,
) -> bluebell_status {
    guard(|| {
        let peer = need(peer)?.write(0);
        // SAFETY: the caller vouches for the buffer.
        let ((fan_in, names), buffer) =
            (need(fan_in)?.0.get()?, unsafe { room(buffer.cast(), capacity)? });
        let received = fan_in.recv_into(buffer, patience(timeout_ns));
        let (id, received) = received
            .unwrap_or_else(|failed| Some((failed.peer, Err(failed.error))))
            .ok_or(BLUEBELL_AGAIN)?;
        *peer = names.name(id.index());
        match received {
            Ok((tag, size)) => tell(message, bluebell_message { size, tag }),
            Err(error) => return Err(explain(error, message)),
        }
        Ok(())
    })
}

/// As `bluebell_mailbox_send`, to one of its peers. The bytes are copied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bluebell_fan_in_send(
    fan_in: Option<&mut bluebell_fan_in>,
    peer: u64,
    tag: u16,
    message: *const c_void,
    size: usize,
    timeout_ns: u64,
) -> bluebell_status {
    guard(|| {
        // SAFETY: the caller vouches for the message.
        let ((fan_in, names), message) = (need(fan_in)?.0.get()?, unsafe { bytes(message, size)? });
        mailbox::send(need(fan_in.get_mut(names.id(peer)?))?, tag, message, timeout_ns)
    })
}

/// Takes a peer's mailbox out, with all that it has not delivered. The caller owns `*mailbox`.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_fan_in_remove(
    fan_in: Option<&mut bluebell_fan_in>,
    peer: u64,
    mailbox: Option<&mut MaybeUninit<*mut bluebell_endpoint>>,
) -> bluebell_status {
    let remove = || {
        need(fan_in)?
            .0
            .beside(|(fan_in, names), _| need(fan_in.remove(names.remove(peer)?)).map(Any::Mailbox))
    };
    guard(|| create(mailbox, || remove().map(bluebell_endpoint::new)))
}

/// Takes the fan-in, and aborts the mailboxes that it still has.
#[unsafe(no_mangle)]
pub extern "C" fn bluebell_fan_in_destroy(fan_in: Option<Box<bluebell_fan_in>>) -> bluebell_status {
    destroy(fan_in, |fan_in| &fan_in.0)
}
