use bluebell::{RemoteSpan, Span, op};

fn read_with_immediate(target: Span, source: RemoteSpan) {
    let _ = op::read(target, source).immediate(1);
}

fn main() {}
