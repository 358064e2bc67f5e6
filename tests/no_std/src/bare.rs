//! With neither `std` nor an allocator: posts a declared message to a ring, and rings it in.
//! Ordinary memory stands in for the device's.
#![no_std]
#![no_main]
#![allow(unsafe_code)]

mod runtime;

use core::ffi::c_int;
use core::fmt::Write;
use core::ptr::NonNull;

use bluebell_layouts::{Layout, layout};
use bluebell_mlx5::wqe::{BLOCK_BYTES, Header, InlineHeader, Opcode, UNIT_BYTES};
use bluebell_mlx5::{Be32, Register, SendRing, record};

layout! {
    struct Order { id: u64, price: i64 }
}

#[repr(C, align(64))]
struct Blocks([u8; 8 * BLOCK_BYTES]);

#[unsafe(no_mangle)]
extern "C" fn main() -> c_int {
    let order = Order { id: 7, price: -250 };
    let (mut ring, mut register) = (Blocks([0; _]), Blocks([0; _]));
    let mut record = [Be32::new(0); 2];
    // SAFETY: all three are aligned, large enough, and not otherwise used until the block ends.
    // The ring is empty, and the WQE takes one block, which fits the register.
    unsafe {
        let ring =
            SendRing::new(NonNull::from(&mut ring).cast(), 8, NonNull::from(&mut record).cast(), 1);
        let register = Register::new(NonNull::from(&mut register).cast(), 256, false);
        let mut wqe = ring.place(0).begin::<false>(&Header::new(Opcode::SEND));
        wqe.inline(order.bytes());
        wqe.finish().ring_blueflame(&register);
    }

    assert_eq!(record[record::SEND].get(), 1);
    assert_eq!(register.0[..BLOCK_BYTES], ring.0[..BLOCK_BYTES]);
    assert!(register.0[UNIT_BYTES + size_of::<InlineHeader>()..].starts_with(order.bytes()));
    writeln!(runtime::Output, "Without an allocator, {order:?} went by BlueFlame.").is_err().into()
}
