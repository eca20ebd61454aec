plugins:
  - name: licences
    options: {seats: {solver: 1}}
admission:
  - name: time-limit
    options: {default: 3600, longest: 86400}
