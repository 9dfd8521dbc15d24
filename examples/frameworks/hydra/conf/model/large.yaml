degree: 5
