//! Random work, each piece in two forms: for the safe API, and as a verbs request.

use bluebell::op::{self, Kind, Outbound, Work};
use bluebell::{
    Access, Batch, Buffer, Domain, Inline, Pool, PostError, QueuePair, Region, RemoteSpan, Source,
    Span, Target, Ticket,
};
use fastrand::Rng;

use crate::device::local_key;
use crate::reference::{Opcode, Options, Request, Segment};

const REGION_BYTES: usize = 1 << 20;
const BUFFER_BYTES: usize = 256;
/// Lengths at which inline data fills a unit, a block or a BlueFlame half.
const INLINE_EDGES: [usize; 12] = [0, 1, 12, 13, 28, 29, 44, 45, 220, 221, 236, 237];

/// Each type that is a [`Target`].
pub enum Memory {
    Nothing,
    Span(Span),
    List(Vec<Span>),
    Array([Span; 2]),
    Buffer(Buffer),
}

/// Evaluates `$body` with `$target` as the memory's own type.
macro_rules! with_target {
    ($memory:expr, |$target:ident| $body:expr) => {
        match $memory {
            $crate::work::Memory::Nothing => with_target!($target = () => $body),
            $crate::work::Memory::Span(span) => with_target!($target = span => $body),
            $crate::work::Memory::List(list) => with_target!($target = &list[..] => $body),
            $crate::work::Memory::Array(array) => with_target!($target = &array => $body),
            $crate::work::Memory::Buffer(buffer) => with_target!($target = buffer => $body),
        }
    };
    ($target:ident = $value:expr => $body:expr) => {{
        let $target = $value;
        $body
    }};
}
pub(crate) use with_target;

/// Somewhere that takes work.
pub trait Sink {
    fn take<P: Source, K: Kind>(&mut self, work: Work<P, K>) -> Result<Ticket, PostError>;
}

impl Sink for QueuePair<'_> {
    fn take<P: Source, K: Kind>(&mut self, work: Work<P, K>) -> Result<Ticket, PostError> {
        Ok(self.post(work)?)
    }
}

impl Sink for Batch<'_> {
    fn take<P: Source, K: Kind>(&mut self, work: Work<P, K>) -> Result<Ticket, PostError> {
        Ok(self.push(work)?)
    }
}

pub struct Workshop {
    pub random: Rng,
    options: Options,
    region: Region,
    region_key: u32,
    pool: Pool,
    pool_key: u32,
    /// What inline data is taken from.
    bytes: Vec<u8>,
}

impl Workshop {
    pub fn new(domain: &Domain, options: &Options, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let region = domain.region(REGION_BYTES, Access::REMOTE_WRITE).unwrap();
        let mut pool = domain.pool(64, BUFFER_BYTES).unwrap();
        Self {
            options: *options,
            region_key: local_key(region.remote().address()),
            pool_key: local_key(pool.take().unwrap().as_ptr() as u64),
            bytes: (0..4096).map(|_| random.u8(..)).collect(),
            random,
            region,
            pool,
        }
    }

    pub fn one_in(&mut self, odds: u32) -> bool {
        self.random.u32(..odds) == 0
    }

    fn span_at(&self, request: &mut Request, offset: usize, len: usize) -> Span {
        let address = self.region.remote().address() + offset as u64;
        // libmlx5 posts an empty segment to a shared queue as it is, which means 2 GiB to a device.
        if len > 0 || !self.options.shares_receives {
            request.push(Segment { address, len: len as u32, key: self.region_key });
        }
        self.region.span().slice(offset, len).unwrap()
    }

    fn span(&mut self, request: &mut Request, len: Option<usize>) -> Span {
        let any = if self.one_in(8) { 0 } else { self.random.usize(..100_000) };
        let offset = self.random.usize(..REGION_BYTES / 2);
        self.span_at(request, offset, len.unwrap_or(any))
    }

    /// Memory of any type, with `len` bytes if that is given. Its segments go in `request`.
    pub fn memory(&mut self, request: &mut Request, len: Option<usize>) -> Memory {
        match (self.random.u8(..8), len) {
            (0, None) => Memory::Nothing,
            (1, None) if self.options.max_segments > 1 => {
                Memory::Array([self.span(request, None), self.span(request, None)])
            }
            (2 | 3, None) => {
                let count = self.random.u32(..=self.options.max_segments);
                Memory::List((0..count).map(|_| self.span(request, None)).collect())
            }
            (2, Some(_)) => Memory::List(vec![self.span(request, len)]),
            (4 | 5, _) => match self.pool.take() {
                Some(mut buffer) => {
                    let len = len.unwrap_or(self.random.usize(..=BUFFER_BYTES));
                    buffer.set_len(len).unwrap();
                    let address = buffer.as_ptr() as u64;
                    request.push(Segment { address, len: len as u32, key: self.pool_key });
                    Memory::Buffer(buffer)
                }
                None => Memory::Span(self.span(request, len)),
            },
            _ => Memory::Span(self.span(request, len)),
        }
    }

    /// A request with no segments yet.
    pub fn request(&mut self, opcodes: &[Opcode]) -> Request {
        let mut request = Request::default();
        request.opcode = opcodes[self.random.usize(..opcodes.len())];
        request.id = self.random.u64(..);
        request.remote_address = self.random.u64(..1 << 63) & !7;
        request.remote_key = self.random.u32(..);
        (request.compare_or_add, request.swap) = (self.random.u64(..), self.random.u64(..));
        request.immediate = self.random.u32(..);
        let is_outbound = OUTBOUND.contains(&request.opcode);
        for (flag, odds) in [(Request::SIGNALED, 5), (Request::FENCE, 8), (Request::SOLICITED, 4)] {
            if self.one_in(odds) && (is_outbound || flag != Request::SOLICITED) {
                request.flags |= flag;
            }
        }
        request
    }

    /// Posts any one piece of work.
    pub fn post_any(&mut self, sink: &mut impl Sink) -> (Request, Result<Ticket, PostError>) {
        let mut request = self.request(&ALL);
        if OUTBOUND.contains(&request.opcode) && self.random.bool() {
            let most = self.options.max_inline as usize;
            let edge = INLINE_EDGES[self.random.usize(..INLINE_EDGES.len())];
            let len = if self.random.bool() { edge.min(most) } else { self.random.usize(..=most) };
            let bytes = &self.bytes[self.random.usize(..1024)..][..len];
            request.flags |= Request::INLINE;
            // As on the verbs path. With an empty segment libmlx5 would count it as inline data.
            if len > 0 {
                request.push(Segment { address: bytes.as_ptr() as u64, len: len as u32, key: 0 });
            }
            return (request, post_outbound(sink, &request, Inline(bytes)));
        }
        let is_atomic = matches!(request.opcode, Opcode::CompareSwap | Opcode::FetchAdd);
        let memory = self.memory(&mut request, is_atomic.then_some(8));
        (request, with_target!(memory, |target| post(sink, &request, target)))
    }

    /// Posts a READ or WRITE that carries on from `last`, if that is one with a span of the region.
    pub fn post_adjacent(
        &mut self,
        sink: &mut impl Sink,
        mut last: Request,
    ) -> (Request, Result<Ticket, PostError>) {
        let can_follow = matches!(last.opcode, Opcode::Read | Opcode::Write);
        let (true, &mut [segment]) = (can_follow, last.segments()) else {
            return self.post_any(sink);
        };
        if segment.key != self.region_key {
            return self.post_any(sink);
        }
        let mut request = self.request(&[last.opcode]);
        request.flags &= !Request::SOLICITED;
        request.remote_address = last.remote_address + u64::from(segment.len);
        request.remote_key = last.remote_key;
        let offset = segment.address + u64::from(segment.len) - self.region.remote().address();
        let len = self.random.usize(..4096);
        let span = self.span_at(&mut request, offset as usize, len);
        (request, post(sink, &request, span))
    }

    /// Posts a READ and the work that passes its bytes on.
    pub fn post_chain(
        &mut self,
        queue: &mut QueuePair,
    ) -> ([Request; 2], Result<Ticket, PostError>) {
        let (mut read, mut then) = (self.request(&[Opcode::Read]), self.request(&OUTBOUND));
        let memory = self.memory(&mut then, None);
        then.segments().iter().for_each(|&segment| read.push(segment));
        read.flags = 0;
        let posted = with_target!(memory, |target| match then.opcode {
            Opcode::Send | Opcode::SendImmediate => queue
                .read_then(remote(&read), outbound_flags(&then, op::send(target)))
                .map_err(PostError::from),
            _ => queue
                .read_then(remote(&read), outbound_flags(&then, op::write(target, remote(&then))))
                .map_err(PostError::from),
        });
        then.flags |= Request::FENCE;
        ([read, then], posted)
    }
}

const OUTBOUND: [Opcode; 4] =
    [Opcode::Write, Opcode::WriteImmediate, Opcode::Send, Opcode::SendImmediate];
const ALL: [Opcode; 8] = {
    use Opcode::*;
    [Write, Write, WriteImmediate, Send, SendImmediate, Read, CompareSwap, FetchAdd]
};

fn remote(request: &Request) -> RemoteSpan {
    RemoteSpan::new(request.remote_address, 1 << 30, request.remote_key)
}

fn flags<P, K>(request: &Request, mut work: Work<P, K>) -> Work<P, K> {
    if request.has(Request::SIGNALED) {
        work = work.signaled(request.id);
    }
    if request.has(Request::FENCE) { work.fenced() } else { work }
}

fn outbound_flags<P, K: Outbound>(request: &Request, mut work: Work<P, K>) -> Work<P, K> {
    if matches!(request.opcode, Opcode::WriteImmediate | Opcode::SendImmediate) {
        work = work.immediate(request.immediate);
    }
    flags(request, if request.has(Request::SOLICITED) { work.solicited() } else { work })
}

fn post_outbound(
    sink: &mut impl Sink,
    request: &Request,
    source: impl Source,
) -> Result<Ticket, PostError> {
    match request.opcode {
        Opcode::Send | Opcode::SendImmediate => {
            sink.take(outbound_flags(request, op::send(source)))
        }
        _ => sink.take(outbound_flags(request, op::write(source, remote(request)))),
    }
}

fn post(sink: &mut impl Sink, request: &Request, target: impl Target) -> Result<Ticket, PostError> {
    let (word, operand) = (remote(request), request.compare_or_add);
    match request.opcode {
        Opcode::Read => sink.take(flags(request, op::read(target, word))),
        Opcode::FetchAdd => sink.take(flags(request, op::fetch_add(target, word, operand))),
        Opcode::CompareSwap => {
            sink.take(flags(request, op::compare_swap(target, word, operand, request.swap)))
        }
        _ => post_outbound(sink, request, target),
    }
}
