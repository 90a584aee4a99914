fn main() {
    // The library runs threads and an exit hook, so its code must outlive `dlclose`.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
