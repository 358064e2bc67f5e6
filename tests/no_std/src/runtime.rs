//! What a program on Linux needs in place of `std`: the C library, output and a panic handler.

use core::fmt::{self, Write};

#[link(name = "c")]
// The precompiled `core` and `alloc` name the unwinder, though nothing here unwinds.
#[link(name = "gcc_s")]
unsafe extern "C" {}

#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() {}

pub struct Output;

impl Write for Output {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // SAFETY: the pointer and the length are those of one string.
        let written = unsafe { libc::write(libc::STDOUT_FILENO, text.as_ptr().cast(), text.len()) };
        if written == text.len() as isize { Ok(()) } else { Err(fmt::Error) }
    }
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    let _ = writeln!(Output, "{info}");
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(101) }
}
