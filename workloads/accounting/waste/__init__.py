"""What was wasted in a period, and how demand compared with supply.

Start with `report.build_waste_report` and `demand.build_demand_report`. `selection` applies the reader's roles and the
filters, `rows` names what a row sums, and `guarantees` plays attempts against the history of guarantees. This package
may import the rest of `accounting`, and whatever that may.
"""
