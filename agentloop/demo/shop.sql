CREATE TABLE orders (id TEXT PRIMARY KEY, customer TEXT, item TEXT, placed TEXT, status TEXT);
CREATE TABLE payments (order_id TEXT REFERENCES orders, status TEXT, dollars REAL, method TEXT);
CREATE TABLE shipments (order_id TEXT REFERENCES orders, status TEXT, detail TEXT);
CREATE TABLE tickets (id INTEGER PRIMARY KEY, order_id TEXT REFERENCES orders, summary TEXT);

INSERT INTO orders VALUES
    ('ORD-1041', 'C-207', 'Desk lamp', date('now', '-12 days'), 'delivered'),
    ('ORD-1042', 'C-311', 'Espresso machine', date('now', '-9 days'), 'processing'),
    ('ORD-1043', 'C-118', 'Headphones', date('now', '-2 days'), 'awaiting payment');
INSERT INTO payments VALUES
    ('ORD-1041', 'paid', 39.00, 'card'),
    ('ORD-1042', 'paid', 249.00, 'card'),
    ('ORD-1043', 'declined', 89.00, 'card');
INSERT INTO shipments VALUES
    ('ORD-1041', 'delivered', 'left at the front desk'),
    ('ORD-1042', 'held', 'the carrier missed the pickup');
INSERT INTO tickets VALUES (500, 'ORD-1041', 'The shade arrived dented.');
