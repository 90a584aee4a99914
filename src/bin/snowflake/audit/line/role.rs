//! What a member of JSON is, by its name. Besides our own, these are the names that Docker, Fluentd, Fluent Bit,
//! Vector, the Beats, Logstash, Loki, the journal, syslog-ng and the clouds' log services give.

/// What a member holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    // The fields of our format.
    Id,
    IdSource,
    Msec,
    RequestTime,
    /// A machine's name, or a virtual host's. Shippers also make it an object about the machine.
    Host,

    // Who sent the line.
    Hostname,
    /// The machine as a shipper names it, which counts only without a `Hostname`.
    ShipperHost,
    Namespace,
    Pod,
    ContainerId,
    ContainerName,
    /// An object with more about the sender.
    AboutSender,

    /// The original line, as text or as an object.
    Message,
    Other,
}

impl Role {
    /// The role of the member `name`, in the object called `parent`.
    pub fn of(parent: &[u8], name: &[u8]) -> Self {
        match (parent, name) {
            (b"pod", b"name") => return Self::Pod,
            (b"host", b"name") => return Self::ShipperHost,
            (b"container", b"name") => return Self::ContainerName,
            (b"container", b"id") => return Self::ContainerId,
            _ => {}
        }
        match str::from_utf8(name).unwrap_or_default() {
            "id" => Self::Id,
            "id_source" => Self::IdSource,
            "msec" => Self::Msec,
            "request_time" => Self::RequestTime,
            "host" => Self::Host,

            "hostname" | "_HOSTNAME" | "HOST" => Self::Hostname,
            "host.name" | "logStreamName" | "instance_id" => Self::ShipperHost,
            "namespace" | "namespace_name" | "pod_namespace" | "k8s.namespace.name" => Self::Namespace,
            "pod" | "pod_name" | "k8s.pod.name" | "kubernetes.pod_name" | "kubernetes.pod.name" => Self::Pod,
            "container_id" | "CONTAINER_ID" | "_container_id" | "container.id" => Self::ContainerId,
            "container_name" | "CONTAINER_NAME" | "_container_name" => Self::ContainerName,
            "kubernetes" | "k8s" | "docker" | "container" | "server" => Self::AboutSender,
            "resource" | "resources" | "labels" | "attrs" => Self::AboutSender,

            "log" | "message" | "MESSAGE" | "msg" | "short_message" | "line" | "body" | "Body" => {
                Self::Message
            }
            "content" | "textPayload" | "jsonPayload" | "event" | "original" | "_raw" | "_source" => {
                Self::Message
            }
            "result" | "record" | "data" | "json" | "fields" | "attributes" | "log_processed" => {
                Self::Message
            }
            _ => Self::Other,
        }
    }

    /// Whether an object in this role is a shipper's work. Others, such as `headers`, may be a client's.
    pub fn is_shippers_object(self) -> bool {
        matches!(self, Self::Message | Self::AboutSender | Self::Host | Self::Pod)
    }
}
