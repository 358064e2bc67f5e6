//! The verbs path's send queue: requests staged in memory, and posted as one list.
#![allow(unsafe_code)]

use crate::memory::Bindable;
use crate::provider::remote_flags;
use crate::work::op::Head;
use crate::work::{Data, Destination};
use crate::{Access, PostError, Span, Window};
use alloc::boxed::Box;
use alloc::vec::Vec;
use bluebell_mlx5::wqe::{DataSegment, Opcode};
use bluebell_sys as sys;
use core::cell::Cell;
use core::ptr::{self, NonNull};

#[inline(always)]
pub(super) fn sge(segment: DataSegment) -> sys::ibv_sge {
    sys::ibv_sge {
        addr: segment.address.get(),
        length: segment.byte_count.get(),
        lkey: segment.key.get(),
    }
}

/// The `errno` of a failed post. Providers return it, but some return -1 and set none
/// (`mthca/qp.c`), and then the thread's `errno` is an earlier call's.
#[cold]
pub(super) fn post_errno(result: i32) -> i32 {
    if result == -1 { 0 } else { result.saturating_abs() }
}

/// Posts a receive of one span, whose completion will carry `index`.
///
/// # Safety
///
/// The queue pair is live, the span was checked, and the device may write to it until the receive ends.
#[inline(always)]
pub(super) unsafe fn post_receive(
    queue_pair: NonNull<sys::ibv_qp>,
    span: Span,
    index: u32,
) -> Result<(), PostError> {
    let mut entry =
        sys::ibv_sge { addr: span.address, length: span.len as u32, lkey: span.key.get() };
    let mut request = sys::ibv_recv_wr {
        wr_id: index.into(),
        next: ptr::null_mut(),
        sg_list: &mut entry,
        num_sge: (!span.is_empty()).into(),
    };
    let mut refused = core::mem::MaybeUninit::uninit();
    // SAFETY: the caller vouches for the queue pair and the memory, and the list is terminated.
    let result =
        unsafe { sys::ibv_post_recv(queue_pair.as_ptr(), &mut request, refused.as_mut_ptr()) };
    if result == 0 { Ok(()) } else { Err(PostError::Provider(post_errno(result))) }
}

pub(super) struct VerbsSend {
    queue_pair: NonNull<sys::ibv_qp>,
    /// One for each position, each pointing at its own stretch of `segments`.
    requests: Box<[Cell<sys::ibv_send_wr>]>,
    /// Not a `Box`, whose move would invalidate those pointers.
    segments: Vec<Cell<sys::ibv_sge>>,
    /// A batch's inline data, which its caller lends only while it is pushed.
    inline: Box<[Cell<u8>]>,
    max_inline: usize,
    /// How many requests of the open batch are filled in.
    pub staged: Cell<usize>,
}

impl VerbsSend {
    pub fn new(
        queue_pair: NonNull<sys::ibv_qp>,
        depth: usize,
        max_segments: usize,
        max_inline: usize,
    ) -> Self {
        let this = Self {
            queue_pair,
            requests: alloc::vec![Cell::default(); depth].into(),
            segments: alloc::vec![Cell::default(); depth * max_segments],
            inline: alloc::vec![Cell::new(0); depth * max_inline].into(),
            max_inline,
            staged: Cell::new(0),
        };
        for (request, segments) in this.requests.iter().zip(this.segments.chunks(max_segments)) {
            request.set(sys::ibv_send_wr {
                sg_list: segments.as_ptr().cast_mut().cast(),
                ..Default::default()
            });
        }
        this
    }

    /// The request for lone work, which `post_list` posts.
    #[inline(always)]
    pub fn alone(&self) -> Stage<'_> {
        Stage { copy: None, ..self.batched(0) }
    }

    /// Request number `index` of a batch.
    #[inline(always)]
    pub fn batched(&self, index: usize) -> Stage<'_> {
        let copy = self.inline.as_ptr().wrapping_add(index * self.max_inline);
        Stage {
            request: self.requests.as_ptr().wrapping_add(index).cast_mut().cast(),
            copy: Some(copy.cast_mut().cast()),
            queue: self,
        }
    }

    /// Adds a request to the open batch.
    #[inline(always)]
    pub fn stage_next(&self) -> Stage<'_> {
        self.batched(self.staged.replace(self.staged.get() + 1))
    }

    /// # Safety
    ///
    /// A request is staged.
    #[inline(always)]
    unsafe fn newest(&self) -> *mut sys::ibv_send_wr {
        // SAFETY: the caller vouches that the count is not zero, and it never exceeds the length.
        unsafe { self.requests.get_unchecked(self.staged.get() - 1).as_ptr() }
    }

    /// # Safety
    ///
    /// A request is staged.
    #[inline]
    pub unsafe fn set_signaled(&self) {
        // SAFETY: nothing else refers to the request.
        unsafe { (*self.newest()).send_flags |= sys::IBV_SEND_SIGNALED };
    }

    /// # Safety
    ///
    /// The newest staged request has one segment, and its memory goes on for `len` bytes.
    pub unsafe fn set_len(&self, len: u32) {
        // SAFETY: nothing else refers to the request or its list.
        unsafe { (*(*self.newest()).sg_list).length = len };
    }

    /// Posts the staged requests. On failure, gives the `errno`; some of them may have been posted.
    ///
    /// # Safety
    ///
    /// A request is staged, and all name only memory that the device may use until they end.
    #[inline(always)]
    pub unsafe fn submit(&self) -> Result<(), i32> {
        // SAFETY: the caller's promise covers both, and the list is now terminated.
        unsafe {
            (*self.newest()).next = ptr::null_mut();
            self.staged.set(0);
            self.post_list()
        }
    }

    /// Posts a bind under a new key, or else an invalidation. On failure, gives the `errno`.
    ///
    /// # Safety
    ///
    /// The queue has room, nothing else uses the window, and the peer may be let into the memory.
    pub unsafe fn change_window(
        &self,
        position: u64,
        window: &Window,
        bind: Option<(u32, Bindable, Access)>,
        signaled: bool,
    ) -> Result<(), i32> {
        let send_flags = if signaled { sys::IBV_SEND_SIGNALED } else { 0 };
        let mut request = sys::ibv_send_wr { wr_id: position, send_flags, ..Default::default() };
        let mw = window.handle().object::<sys::ibv_mw>();
        if let Some((rkey, Bindable { span, registration }, access)) = bind {
            let bind_info = sys::ibv_mw_bind_info {
                mr: registration.object(),
                addr: span.address,
                length: span.len as u64,
                mw_access_flags: remote_flags(access),
            };
            request.opcode = sys::IBV_WR_BIND_MW;
            request.bind_mw = sys::ibv_send_wr_bind_mw { mw, rkey, bind_info };
        } else {
            (request.opcode, request.imm_data) = (sys::IBV_WR_LOCAL_INV, window.key);
        }
        let mut refused = core::mem::MaybeUninit::uninit();
        // SAFETY: the queue pair and the window are live, and the caller vouches for the rest. Providers
        // read a window's present key from its object, and never update it (`qp.c`, `_mlx5_post_send`).
        let result = unsafe {
            (*mw).rkey = window.key;
            sys::ibv_post_send(self.queue_pair.as_ptr(), &mut request, refused.as_mut_ptr())
        };
        if result == 0 { Ok(()) } else { Err(post_errno(result)) }
    }

    /// Posts the list that starts with the first request.
    ///
    /// # Safety
    ///
    /// The list is terminated, and names only memory that the device may use until its work ends.
    #[inline(always)]
    pub unsafe fn post_list(&self) -> Result<(), i32> {
        let mut refused = core::mem::MaybeUninit::uninit();
        let first = self.requests.as_ptr().cast_mut().cast();
        // SAFETY: the queue pair is live, and the caller vouches for the list.
        let result =
            unsafe { sys::ibv_post_send(self.queue_pair.as_ptr(), first, refused.as_mut_ptr()) };
        if result == 0 { Ok(()) } else { Err(post_errno(result)) }
    }
}

/// One of a queue's requests, to be filled in.
#[derive(Clone, Copy)]
pub(super) struct Stage<'q> {
    queue: &'q VerbsSend,
    request: *mut sys::ibv_send_wr,
    /// In a batch, where its inline data is kept.
    copy: Option<*mut u8>,
}

impl Stage<'_> {
    /// The request after this one in a batch.
    #[inline(always)]
    pub fn next(self) -> Self {
        Self {
            request: self.request.wrapping_add(1),
            copy: self.copy.map(|copy| copy.wrapping_add(self.queue.max_inline)),
            ..self
        }
    }

    /// # Safety
    ///
    /// The send queue has room for it, and `data` is within the limits of its queue. Unless
    /// it is in a batch, no batch is staged and inline data is still there when it is posted.
    #[inline(always)]
    pub unsafe fn fill(
        self,
        position: u64,
        opcode: Opcode,
        (head, to): (&Head, Option<&Destination>),
        signaled: bool,
        data: Data<'_>,
    ) {
        // SAFETY: there is a request for each position, and nothing else refers to this one.
        let request = unsafe { &mut *self.request };
        let mut flags = if signaled { sys::IBV_SEND_SIGNALED } else { 0 }
            | if head.fenced { sys::IBV_SEND_FENCE } else { 0 }
            | if head.solicited { sys::IBV_SEND_SOLICITED } else { 0 };
        let mut count = 0;
        let mut add = |segment| {
            // SAFETY: the list has `max_segments` entries, which is at least one.
            unsafe { request.sg_list.add(count).write(segment) };
            count += 1;
        };
        match data {
            Data::Inline(bytes) if !bytes.is_empty() => {
                let mut source = bytes.as_ptr();
                if let Some(copy) = self.copy {
                    // SAFETY: each request has `max_inline` bytes of cells to itself.
                    unsafe { ptr::copy_nonoverlapping(source, copy, bytes.len()) };
                    source = copy;
                }
                add(sys::ibv_sge {
                    addr: source.expose_provenance() as u64,
                    length: bytes.len() as u32,
                    lkey: 0,
                });
                flags |= sys::IBV_SEND_INLINE;
            }
            Data::One(span, _) if !span.is_empty() => add(sys::ibv_sge {
                addr: span.address,
                length: span.len as u32,
                lkey: span.key.get(),
            }),
            _ => data.segments().map(sge).for_each(add),
        }
        request.wr_id = position;
        request.next = if self.copy.is_some() { self.next().request } else { ptr::null_mut() };
        request.num_sge = count as i32;
        request.send_flags = flags;
        request.imm_data = head.immediate.unwrap_or(0).to_be();
        let (remote_addr, rkey) = (head.remote.address(), head.remote.key());
        if let Some(destination) = to {
            request.wr.ud = destination.lend_until(position + 1);
        } else if opcode.is_atomic() {
            let (compare_add, swap) = if opcode == Opcode::FETCH_ADD {
                (head.swap_or_add, 0)
            } else {
                (head.compare, head.swap_or_add)
            };
            request.wr.atomic = sys::ibv_send_wr_atomic { remote_addr, compare_add, swap, rkey };
        } else {
            request.wr.rdma = sys::ibv_send_wr_rdma { remote_addr, rkey };
        }
        request.opcode = match opcode {
            Opcode::WRITE => sys::IBV_WR_RDMA_WRITE,
            Opcode::WRITE_IMMEDIATE => sys::IBV_WR_RDMA_WRITE_WITH_IMM,
            Opcode::SEND => sys::IBV_WR_SEND,
            Opcode::SEND_IMMEDIATE => sys::IBV_WR_SEND_WITH_IMM,
            Opcode::READ => sys::IBV_WR_RDMA_READ,
            Opcode::COMPARE_SWAP => sys::IBV_WR_ATOMIC_CMP_AND_SWP,
            _ => sys::IBV_WR_ATOMIC_FETCH_AND_ADD,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::post_errno;

    #[test]
    fn a_providers_errno_may_have_either_sign_but_minus_one_is_none() {
        assert_eq!([12, -12, 1, -1].map(post_errno), [12, 12, 1, 0]);
    }
}
