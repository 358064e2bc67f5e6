//! Runs any bytes as a series of commands, by `write` and by `ioctl`, with work in between.
//!
//! A command that fails makes and destroys nothing. Neither a command nor the card writes where
//! the program itself cannot. Closing the device frees everything.

mod program;
mod samples;

use std::os::unix::fs::FileExt;

use zerocopy::{FromBytes, IntoBytes};

use self::program::{MAPPED, Puppet};
use self::samples::*;
use super::handles::{Mr, Qp};
use super::{Device, Opening, Verbs};
use crate::host::abi::verbs::{Attribute, CommandHeader, ExtendedHeader, IoctlHeader};
use crate::host::abi::zero_extended;
use crate::host::errno::{Errno, Result};
use crate::host::pinning::Ledger;
use crate::host::{Options, os};
use crate::{CardConfig, Config, FIRST_REGISTER, Fabric, LinkLayer, Objects};

const REQUEST: u64 = MAPPED.start;
const RESPONSE: u64 = MAPPED.start + 0x1000;
/// Where each attribute's buffer lies, 512 bytes after the last.
const BUFFERS: u64 = MAPPED.start + 0x2000;
const DRIVER_RESPONSE: u16 = 72;

/// Choices, of which zero is the well-behaved one. They go on with zeros once they are used up.
struct Input<'a>(&'a [u8]);

impl Input<'_> {
    fn any<T: FromBytes + IntoBytes>(&mut self) -> T {
        zero_extended(self.0.split_off(..size_of::<T>().min(self.0.len())).unwrap_or_default())
    }

    fn below(&mut self, end: usize) -> usize {
        usize::from(self.any::<u8>()) % end
    }

    fn rarely(&mut self) -> bool {
        self.below(8) == 7
    }

    fn spoil(&mut self, mut bytes: Vec<u8>) -> Vec<u8> {
        while self.rarely() {
            let (at, patch) = (self.below(bytes.len() + 1), self.any::<[u8; 8]>());
            match self.below(16) {
                15 => bytes.resize(self.below(256), patch[0]),
                len => {
                    bytes[at..].iter_mut().zip(&patch[..1 << (len % 4)]).for_each(|(a, b)| *a = *b)
                }
            }
        }
        bytes
    }
}

/// Panics if an invariant breaks, and otherwise counts the commands that succeeded and failed.
pub fn fuzz_commands(bytes: &[u8]) -> (usize, usize) {
    let input = &mut Input(bytes);
    let link_layer = if input.rarely() { LinkLayer::Ethernet } else { LinkLayer::InfiniBand };
    let (ioctl, write_combining) = (!input.rarely(), !input.rarely());
    let options = Options { ioctl, write_combining, uars: 4, ..Options::default() };
    let fabric = Fabric::without_thread(Config { stepped: true, ..Config::default() });
    let id = fabric.add_card(CardConfig::new(0, link_layer));
    let (device, caller) = (
        &Device { fabric, id, options, node: Default::default(), epoch: Default::default() },
        &Puppet::new(),
    );
    let (ledger, mut opening) = (&mut Ledger::default(), Opening::new().unwrap());
    let mut verbs = Verbs { device, ledger, opening: &mut opening, caller };
    let counts = || {
        let objects = device.fabric.objects(id);
        let queues =
            [objects.completion_queues, objects.shared_receive_queues, objects.queue_pairs];
        (objects.domains, objects.regions, queues)
    };

    let (mut succeeded, mut failed, mut posted) = (0, 0, 0);
    let mut set_up = 0..SET_UP - input.below(2 * SET_UP).saturating_sub(SET_UP - 1);
    while !input.0.is_empty() || !set_up.is_empty() {
        let index = match set_up.next() {
            Some(0) if input.rarely() => 31,
            next => next.unwrap_or_else(|| input.below(64)),
        };
        let qp = verbs.session().and_then(|session| session.handles.get::<Qp>(4));
        let (qpn, before) = (qp.map_or(0, |qp| qp.number), counts());
        let outcome = match sample(index, qpn) {
            Some(sample) => submit(&mut verbs, sample, input),
            None if index % 4 == 0 => {
                let offset = u64::from(input.any::<u16>()) * os::page_size();
                verbs.map(os::page_size(), true, if input.rarely() { input.any() } else { offset })
            }
            None => {
                posted += 1;
                post(&mut verbs, qpn, posted, input);
                continue;
            }
        };
        match outcome {
            Ok(()) => succeeded += 1,
            Err(error) => {
                assert!(error.0 > 0 && error != Errno::IO, "{error:?}");
                assert_eq!(counts(), before, "sample {index} failed with {error:?}");
                failed += 1;
            }
        }
    }
    drop(opening);
    assert_eq!(device.fabric.objects(id), Objects::default());
    assert!(caller.is_intact(), "memory that is not writable was written");
    (succeeded, failed)
}

fn submit(verbs: &mut Verbs<'_>, sample: Sample, input: &mut Input<'_>) -> Result<()> {
    let (command, mut request, response, driver) = match sample {
        Sample::Command(command, request, response, driver) => (command, request, response, driver),
        Sample::Method(object, method, values) => {
            return ioctl(verbs, object, method, values, input);
        }
    };
    let is_extended = command >> 31 != 0;
    if !is_extended && response != 0 {
        request.splice(..0, RESPONSE.to_ne_bytes());
    }
    if verbs.device.options.ioctl && input.below(2) == 1 {
        let core = [Value::In(request), Value::Out(response), Value::In(bytes(command))];
        let driver = [(0x1000, Value::In(driver)), (0x1001, Value::Out(DRIVER_RESPONSE))];
        return ioctl(verbs, 0, 0, (0..).zip(core).chain(driver).collect(), input);
    }
    let (request, driver) = (input.spoil(request), input.spoil(driver));
    let words = |bytes: usize, word: usize| (bytes / word) as u16;
    let header = if is_extended {
        let extension = ExtendedHeader {
            response: RESPONSE,
            provider_in_words: words(driver.len(), 8),
            provider_out_words: DRIVER_RESPONSE / 8,
            reserved: 0,
        };
        let (in_words, out_words) = (words(request.len(), 8), response / 8);
        [bytes(CommandHeader { command, in_words, out_words }), bytes(extension)].concat()
    } else {
        let in_words = words(size_of::<CommandHeader>() + request.len() + driver.len(), 4);
        bytes(CommandHeader { command, in_words, out_words: (response + DRIVER_RESPONSE) / 4 })
    };
    let whole = [input.spoil(header), request, driver].concat();
    verbs.caller.write(REQUEST, &whole).unwrap();
    verbs.write(REQUEST, whole.len() as u64)
}

fn ioctl(
    verbs: &mut Verbs<'_>,
    object: u16,
    method: u16,
    mut values: Vec<(u16, Value)>,
    input: &mut Input<'_>,
) -> Result<()> {
    if input.rarely() {
        values.remove(input.below(values.len()));
    }
    let attributes = values.len() as u16;
    let length = (size_of::<IoctlHeader>() + values.len() * size_of::<Attribute>()) as u16;
    let mut whole =
        bytes(IoctlHeader { length, object, method, attributes, driver: 1, ..Default::default() });
    for (buffer, (id, value)) in (BUFFERS..).step_by(512).zip(values) {
        let (len, data) = match value {
            Value::Handle(handle) if input.rarely() => {
                (0, u64::from(handle) ^ input.below(8) as u64)
            }
            Value::Handle(handle) => (0, handle.into()),
            Value::Out(len) => (len, buffer),
            Value::In(bytes) => {
                let bytes = input.spoil(bytes);
                verbs.caller.write(buffer, &bytes).unwrap();
                (bytes.len() as u16, if bytes.len() <= 8 { zero_extended(&bytes) } else { buffer })
            }
        };
        whole.extend(bytes(Attribute { id, len, flags: 1, reserved: 0, data }));
    }
    verbs.caller.write(REQUEST, &input.spoil(whole)).unwrap();
    verbs.ioctl(REQUEST)
}

/// Posts a receive and the `count`th WQE, so that commands meet queues that are in use.
fn post(verbs: &mut Verbs<'_>, qpn: u32, count: u16, input: &mut Input<'_>) {
    const SEND: u8 = 0x0a;
    let region = verbs.session().and_then(|session| session.handles.get::<Mr>(2));
    let key = region.map_or(0, |region| region.key);
    let pointer = [&8u32.to_be_bytes()[..], &key.to_be_bytes(), &DATA.to_be_bytes()].concat();
    let remote = [&DATA.to_be_bytes()[..], &key.to_be_bytes(), &[0; 4]].concat();
    let (index, opcode) = (count - 1, [0x08, 0x09, SEND, 0x10][input.below(4)]);
    let body = if opcode == SEND { pointer.clone() } else { [remote, pointer.clone()].concat() };
    let size = 1 + body.len() as u32 / 16;
    let control = [u32::from(index) << 8 | u32::from(opcode), qpn << 8 | size, 8, 0];
    let wqe = input.spoil([bytes(control.map(u32::to_be)), body].concat());
    let (slot, record) = (u64::from(index), u32::from(count).to_be_bytes());
    let link = bytes([u32::from(count % 4).to_be(), 0, 0, 0]);
    for (address, bytes) in [
        (SEND_RING + slot % 16 * 64, wqe.clone()),
        (QP_RINGS + slot % 4 * 16, pointer.clone()),
        (SRQ_RING + slot % 4 * 32, input.spoil([link, pointer].concat())),
        (RECORDS + 8, record.to_vec()),
        (QP_RECORD, [record; 2].concat()),
    ] {
        verbs.caller.write(address, &bytes).unwrap();
    }
    let doorbell: [u8; 8] = zero_extended(&wqe);
    for page in 0..2 {
        let register = page * os::page_size() + FIRST_REGISTER as u64;
        verbs.opening.file.write_all_at(&doorbell, register).unwrap();
    }
    verbs.device.fabric.settle();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_samples_that_set_up_a_queue_pair_are_valid() {
        assert_eq!(fuzz_commands(&[]), (SET_UP, 0));
    }

    #[test]
    fn no_command_leaks_or_writes_where_its_caller_cannot() {
        let mut random = fastrand::Rng::with_seed(9);
        let (mut succeeded, mut failed) = (0, 0);
        for _ in 0..500 {
            let mut bytes = [0; 512];
            random.fill(&mut bytes);
            let counts = fuzz_commands(&bytes);
            (succeeded, failed) = (succeeded + counts.0, failed + counts.1);
        }
        assert!(succeeded > 5000 && failed > 5000, "{succeeded} succeeded, {failed} failed");
    }
}
