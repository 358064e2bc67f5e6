use bluebell::rpc::Client;
use bluebell::Bundle;

fn keep_a_handle(bundle: &mut Bundle<Client<'static>>) -> Client<'static> {
    bundle.with(|_, client| client.clone())
}

fn main() {}
