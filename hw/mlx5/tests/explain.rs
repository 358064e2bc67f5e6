//! The fields of WQEs that this crate does not post, as other drivers' dumps have them.

use bluebell_mlx5::explain::{self, Transport};

/// The opcode's name, and the fields that follow the control segment's flags.
fn fields(opcode: u8, transport: Transport, body: &[u8]) -> String {
    let units = 1 + body.len() as u8 / 16;
    let control = [0, 0, 0, opcode, 0, 0, 1, units, 0, 0, 0, 0, 0xa1, 0xa2, 0xa3, 0xa4];
    let (wqe, mut all) = ([&control, body].concat(), Vec::new());
    explain::wqe(&wqe, transport, |field| all.push(format!("{}={}", field.name, field.value)))
        .unwrap();
    let flags_end = all.iter().position(|field| field == "fence=no").unwrap();
    all.drain(1..=flags_end);
    all.join(" ")
}

const SEGMENT: [u8; 16] = [0, 0, 0, 9, 0, 0, 0, 7, 0, 0, 0, 0, 0, 0, 0x10, 0];

#[test]
fn the_immediate_is_named_for_what_the_opcode_makes_of_it() {
    let connected = |opcode, body: &[u8]| fields(opcode, Transport::Connected, body);
    assert!(
        connected(0x01, &SEGMENT)
            .ends_with(" invalidate_rkey=0xa1a2a3a4 segment=9 bytes at 0x1000, lkey 0x7")
    );
    let umr = [[0x80, 0, 0, 0, 0, 4, 0, 2, 0, 0, 0, 0, 0, 0, 0x20, 0x41], [0xee; 16]].concat();
    let expected = " mkey=0xa1a2a3a4 umr_flags=0x80 translation_units=4 translation_offset=2 \
        mkey_mask=0000000000002041 undecoded=eeeeeeeeeeeeeeeeeeeeeeeeeeeeeeee";
    assert!(connected(0x25, &umr).ends_with(expected));
}

#[test]
fn an_ethernet_segment_is_read_up_to_the_unit_in_which_its_headers_end() {
    for (opcode, name) in [(0x0e, "tso"), (0x29, "multi_packet_send")] {
        for (len, padded) in [(0, 16), (2, 16), (3, 32), (18, 32)] {
            let mut body = vec![0, 0, 0, 0, 0xc0, 0, 0x05, 0xa8, 0, 0, 0, 0, 0x80, len];
            body.resize(padded, 0xee);
            let (body, headers) = ([&body[..], &SEGMENT].concat(), "ee".repeat(len.into()));
            assert_eq!(
                fields(opcode, Transport::Connected, &body),
                format!(
                    "op={name} checksum_flags=0xc0 mss=1448 inline_headers={headers} \
                     segment=9 bytes at 0x1000, lkey 0x7"
                )
            );
        }
    }
}

#[test]
fn a_masked_atomic_gives_its_target_and_an_unknown_opcode_only_its_bytes() {
    let body = [[0, 0, 0, 0, 0, 0, 0x20, 0, 0, 0, 0, 0x77, 0, 0, 0, 0], [0xee; 16]].concat();
    let rest = "ee".repeat(16);
    for (opcode, name) in [(0x14, "masked_compare_swap"), (0x15, "masked_fetch_add")] {
        let expected = format!("op={name} remote_addr=0x2000 rkey=0x77 undecoded={rest}");
        assert_eq!(fields(opcode, Transport::Connected, &body), expected);
    }
    assert_eq!(
        fields(0x7f, Transport::Connected, &body[16..]),
        format!("op=unknown undecoded={rest}")
    );
    assert_eq!(fields(0x7f, Transport::Connected, &[]), "op=unknown");
}
