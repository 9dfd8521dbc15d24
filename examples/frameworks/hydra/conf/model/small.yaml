degree: 1
