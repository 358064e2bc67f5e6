use bluebell::{Buffer, Inline, RemoteSpan, op};

fn read_into_inline_data(source: RemoteSpan) {
    let _ = op::read(Inline(&[0; 8]), source);
}

fn lend_a_buffer(buffer: &mut Buffer, source: RemoteSpan) {
    let _ = op::read(buffer, source);
}

fn main() {}
