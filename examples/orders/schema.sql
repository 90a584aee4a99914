-- The ID holds the time of the order, so the table needs no column or index for that.
CREATE TABLE orders (
    id bigint PRIMARY KEY,
    item text NOT NULL
);
