fn main() {
    let library = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/release");
    println!("cargo::rustc-link-search={library}");
    println!("cargo::rustc-link-lib=snowflake");
    println!("cargo::rustc-link-arg=-Wl,-rpath,{library}");
}
